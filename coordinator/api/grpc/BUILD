load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__pkg__"])

cc_library(
    name = "grpc_server",
    srcs = ["grpc_server.cc"],
    hdrs = ["grpc_server.h"],
    deps = [
        "//base:status",
        "//base/net:rpc",
        "//coordinator/api:access",
        "//coordinator/api:inference_service",
        "//coordinator/api:limits",
        "//proto:api_grpc",
        "//proto:health",
        "@prebuilt//:grpc_reflection",
    ],
)
