load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__subpackages__"])

cc_library(
    name = "anthropic",
    srcs = [
        "messages_history.cc",
        "messages_request.cc",
        "messages_writer.cc",
    ],
    hdrs = [
        "messages_request.h",
        "messages_writer.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//coordinator/api:served_model",
        "//coordinator/api/http:answer_writer",
        "//coordinator/api/openai",
    ],
)
