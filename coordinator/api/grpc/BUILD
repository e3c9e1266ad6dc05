load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__pkg__"])

cc_library(
    name = "grpc_server",
    srcs = [
        "admin_methods.cc",
        "admin_methods.h",
        "grpc_call.cc",
        "grpc_call.h",
        "grpc_server.cc",
        "metadata.h",
        "wire_format.cc",
        "wire_format.h",
    ],
    hdrs = ["grpc_server.h"],
    deps = [
        "//base:host",
        "//base:memory_budget",
        "//base:status",
        "//base:utf8",
        "//base/net:limits",
        "//base/net:rpc",
        "//coordinator/api:access",
        "//coordinator/api:admin_service",
        "//coordinator/api:inference_service",
        "//coordinator/api:served_model",
        "//proto:api_grpc",
        "//proto:health",
        "@prebuilt//:grpc_reflection",
    ],
)
