load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "grammar",
    srcs = [
        "answer_grammar.cc",
        "grammar.cc",
        "pattern_size.cc",
        "pattern_size.h",
        "schema.cc",
        "schema.h",
    ],
    hdrs = [
        "answer_grammar.h",
        "grammar.h",
    ],
    deps = [
        "//base:json",
        "//base:memory_budget",
        "//base:status",
        "//base:task_queue",
        "//base:types",
        "//base:utf8",
        "//text/answer:answer_parser",
        "@xgrammar",
    ],
    # xgrammar calls into it.
    alwayslink = True,
)
