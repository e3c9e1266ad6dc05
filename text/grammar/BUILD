load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "grammar",
    srcs = [
        "answer_grammar.cc",
        "compiled_grammar.cc",
        "compiled_grammar.h",
        "constraint.cc",
        "grammar_cache.h",
        "grammar_compiler.cc",
        "pattern_size.cc",
        "pattern_size.h",
        "schema.cc",
        "schema.h",
        "shared_reservation.h",
    ],
    hdrs = [
        "answer_grammar.h",
        "grammar.h",
    ],
    deps = [
        ":work_meter",
        "//base:json",
        "//base:memory_budget",
        "//base:sha256",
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

cc_library(
    name = "work_meter",
    srcs = ["work_meter.cc"],
    hdrs = ["work_meter.h"],
    visibility = ["//visibility:private"],
    deps = ["@prebuilt//:absl"],
    # It replaces operator new.
    alwayslink = True,
)

cc_test(
    name = "grammar_test",
    srcs = [
        "compiled_grammar_test.cc",
        "grammar_test.cc",
        "test_grammars.h",
        "work_meter_test.cc",
    ],
    deps = [
        ":grammar",
        ":work_meter",
        "//base/testing",
    ],
)
