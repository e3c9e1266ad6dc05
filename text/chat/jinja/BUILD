load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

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
        "print.h",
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
        "strings.h",
        "template.h",
        "value.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//base:utf8",
        "@prebuilt//:utf8proc",
    ],
)
