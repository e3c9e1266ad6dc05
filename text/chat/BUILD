load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "chat_template",
    srcs = ["chat_template.cc"],
    hdrs = ["chat_template.h"],
    deps = [
        "//base:json",
        "//base:status",
        "//text/chat/jinja",
    ],
)

cc_library(
    name = "template_fuzzer",
    testonly = True,
    srcs = ["template_fuzzer.cc"],
    deps = [
        "//base/testing:garble",
        "//text:properties",
    ],
)
