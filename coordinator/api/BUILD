load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//coordinator:__pkg__"])

cc_library(
    name = "served_model",
    hdrs = [
        "limits.h",
        "served_model.h",
    ],
    deps = [
        "//base:limits",
        "//checkpoint:generation_config",
        "//proto:api",
        "//text:tokenizer",
    ],
)

cc_library(
    name = "inference_service",
    srcs = [
        "inference_service.cc",
        "request.cc",
        "response_builder.cc",
    ],
    hdrs = [
        "inference_service.h",
        "request.h",
        "response_builder.h",
    ],
    visibility = [
        "//cli:__pkg__",
        "//coordinator:__pkg__",
        "//tests:__pkg__",
    ],
    deps = [
        ":served_model",
        "//base:task_queue",
        "//coordinator/cluster:engine",
        "//text:stop_matcher",
    ],
)

cc_library(
    name = "grpc_server",
    srcs = ["grpc_server.cc"],
    hdrs = ["grpc_server.h"],
    deps = [
        ":inference_service",
        "//base:rpc",
        "//proto:api_grpc",
        "//proto:health",
        "@prebuilt//:grpc_reflection",
    ],
)

cc_library(
    name = "http_server",
    srcs = ["http_server.cc"],
    hdrs = ["http_server.h"],
    deps = [
        ":served_model",
        "//base:host",
        "@prebuilt//:boost",
    ],
)

cc_library(
    name = "http_routes",
    srcs = [
        "completion_request.cc",
        "completion_writer.cc",
        "completions.h",
        "http_routes.cc",
    ],
    hdrs = ["http_routes.h"],
    deps = [
        ":http_server",
        ":inference_service",
        "//base:json",
    ],
)
