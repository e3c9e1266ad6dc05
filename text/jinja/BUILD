load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "jinja",
    srcs = [
        "budget.cc",
        "expression_parser.cc",
        "expression_parser.h",
        "filters.cc",
        "filters.h",
        "from_json.cc",
        "lexer.cc",
        "lexer.h",
        "operators.cc",
        "operators.h",
        "parser.cc",
        "print.cc",
        "renderer.cc",
        "renderer.h",
        "strings.cc",
        "syntax.h",
        "template.cc",
        "tests.cc",
        "value.cc",
    ],
    hdrs = [
        "budget.h",
        "from_json.h",
        "print.h",
        "strings.h",
        "template.h",
        "value.h",
    ],
    visibility = [
        "//coordinator:__subpackages__",
        "//text:__pkg__",
    ],
    deps = [
        "//base:json",
        "//text:utf8",
        "@prebuilt//:utf8proc",
    ],
)
