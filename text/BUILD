load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    ":__subpackages__",
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
])

cc_library(
    name = "utf8",
    srcs = ["utf8.cc"],
    hdrs = ["utf8.h"],
    deps = ["@prebuilt//:utf8proc"],
)

cc_library(
    name = "properties",
    testonly = True,
    srcs = ["properties.cc"],
    hdrs = ["properties.h"],
    deps = [
        ":utf8",
        "//base:json",
        "//text/answer:answer_parser",
        "//text/chat/jinja",
        "//text/tokenizer",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = [
        ":properties",
        ":utf8",
        "//base/testing",
        "//base/testing:garble",
        "//text/answer:stop_matcher",
        "//text/chat/jinja",
        "//text/tokenizer",
        "@prebuilt//:absl",
    ],
)
