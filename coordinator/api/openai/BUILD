load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__subpackages__"])

cc_library(
    name = "openai",
    srcs = [
        "chat_request.cc",
        "chat_translation.cc",
        "chat_writer.cc",
        "completion_writer.cc",
        "openai_request.cc",
        "openai_writer.cc",
        "pooling_request.cc",
        "pooling_writer.cc",
        "request_fields.cc",
        "responses_request.cc",
        "responses_tools.cc",
        "responses_writer.cc",
        "unsupported_fields.cc",
    ],
    hdrs = [
        "chat_translation.h",
        "openai_request.h",
        "openai_writer.h",
        "pooling_request.h",
        "pooling_writer.h",
        "request_fields.h",
        "responses_request.h",
        "responses_tools.h",
        "responses_writer.h",
        "unsupported_fields.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//base:types",
        "//base:utf8",
        "//coordinator/api:inference_service",
        "//coordinator/api:limits",
        "//coordinator/api:served_model",
        "//coordinator/api/http:answer_writer",
        "//proto:api",
        "//text/answer:answer_parser",
        "//text/tokenizer",
    ],
)
