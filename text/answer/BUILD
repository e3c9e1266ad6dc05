load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "answer_parser",
    srcs = [
        "answer_format.cc",
        "answer_parser.cc",
        "call_reader.cc",
        "tagged_call.cc",
    ],
    hdrs = [
        "answer_format.h",
        "answer_parser.h",
        "call_reader.h",
        "tagged_call.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//base:utf8",
    ],
)

cc_library(
    name = "stop_matcher",
    srcs = ["stop_matcher.cc"],
    hdrs = ["stop_matcher.h"],
)

cc_test(
    name = "answer_parser_test",
    srcs = ["answer_parser_test.cc"],
    deps = [
        ":answer_parser",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "answer_fuzzer",
    testonly = True,
    srcs = ["answer_fuzzer.cc"],
    deps = [
        "//base/testing:garble",
        "//text:properties",
    ],
)
