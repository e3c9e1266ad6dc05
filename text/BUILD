load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    ":__subpackages__",
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
])

cc_library(
    name = "properties",
    testonly = True,
    srcs = ["properties.cc"],
    hdrs = ["properties.h"],
    deps = [
        "//base:json",
        "//base:utf8",
        "//text/chat/jinja",
        "//text/tokenizer",
        "@prebuilt//:absl",
        "@prebuilt//:json",
    ],
)

cc_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = [
        ":properties",
        "//base:utf8",
        "//base/testing",
        "//base/testing:garble",
        "//text/answer:answer_properties",
        "//text/answer:stop_matcher",
        "//text/chat/jinja",
        "//text/tokenizer",
        "@prebuilt//:absl",
    ],
)
