load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//coordinator:__pkg__"])

cc_library(
    name = "limits",
    hdrs = ["limits.h"],
    deps = ["//base:limits"],
)

cc_library(
    name = "served_model",
    hdrs = ["served_model.h"],
    deps = [
        "//checkpoint:generation_config",
        "//proto:api",
        "//text:answer_parser",
        "//text:chat_template",
        "//text:tokenizer",
    ],
)

cc_library(
    name = "inference_service",
    srcs = [
        "chat.cc",
        "chat.h",
        "checks.h",
        "generation.cc",
        "inference_service.cc",
        "metrics.cc",
        "request.cc",
        "response_builder.cc",
    ],
    hdrs = [
        "generation.h",
        "inference_service.h",
        "metrics.h",
        "request.h",
        "response_builder.h",
    ],
    visibility = [
        "//cli:__pkg__",
        "//coordinator:__pkg__",
        "//tests:__pkg__",
    ],
    deps = [
        ":limits",
        ":served_model",
        "//base:log",
        "//base:task_queue",
        "//coordinator/cluster:engine",
        "//text:grammar",
        "//text:stop_matcher",
        "@prebuilt//:prometheus",
    ],
)

cc_library(
    name = "access",
    srcs = ["access.cc"],
    hdrs = ["access.h"],
    deps = [
        "//base:json",
        "//base:rpc",
    ],
)

cc_library(
    name = "grpc_server",
    srcs = ["grpc_server.cc"],
    hdrs = ["grpc_server.h"],
    deps = [
        ":access",
        ":inference_service",
        "//base:rpc",
        "//proto:api_grpc",
        "//proto:health",
        "@prebuilt//:grpc_reflection",
    ],
)

cc_library(
    name = "http_server",
    srcs = [
        "http_connection.cc",
        "http_connection.h",
        "http_server.cc",
    ],
    hdrs = ["http_server.h"],
    visibility = [
        "//cli:__pkg__",
        "//coordinator:__pkg__",
    ],
    deps = [
        ":limits",
        "//base:host",
        "//base:rpc",
        "@prebuilt//:boost",
        "@prebuilt//:ssl",
    ],
)

cc_library(
    name = "http_routes",
    srcs = [
        "chat_writer.cc",
        "completion_writer.cc",
        "http_routes.cc",
        "openai_chat.cc",
        "openai_request.cc",
        "openai_request.h",
        "openai_writer.cc",
        "openai_writer.h",
    ],
    hdrs = ["http_routes.h"],
    deps = [
        ":access",
        ":http_server",
        ":inference_service",
        "//base:json",
    ],
)
