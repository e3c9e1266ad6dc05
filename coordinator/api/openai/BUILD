load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__pkg__"])

cc_library(
    name = "http_routes",
    srcs = [
        "chat_request.cc",
        "chat_writer.cc",
        "completion_writer.cc",
        "http_responder.cc",
        "http_responder.h",
        "http_routes.cc",
        "lazy_json.cc",
        "lazy_json.h",
        "openai_request.cc",
        "openai_request.h",
        "openai_writer.cc",
        "openai_writer.h",
        "unsupported_fields.cc",
        "unsupported_fields.h",
    ],
    hdrs = ["http_routes.h"],
    deps = [
        "//base:host",
        "//base:json",
        "//base:status",
        "//base:types",
        "//base:utf8",
        "//base/net:http_server",
        "//base/net:url",
        "//coordinator/api:access",
        "//coordinator/api:inference_service",
        "//coordinator/api:served_model",
        "//proto:api",
        "//text/tokenizer",
    ],
)
