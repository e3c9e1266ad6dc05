load("//third_party/precompiled:cc.bzl", "cc_library")

cc_library(
    name = "target",
    hdrs = ["target.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "grpc_target",
    srcs = ["grpc_target.cc"],
    hdrs = ["grpc_target.h"],
    deps = [
        ":target",
        "//base:status",
        "//cli:client",
    ],
)

cc_library(
    name = "http_target",
    srcs = [
        "answer_reader.cc",
        "answer_reader.h",
        "http_target.cc",
    ],
    hdrs = ["http_target.h"],
    deps = [
        ":target",
        "//base:json",
        "//base:status",
        "//base/net:curl",
        "//base/net:rpc",
    ],
)

cc_library(
    name = "load",
    srcs = [
        "load.cc",
        "measurements.cc",
        "workload.cc",
    ],
    hdrs = [
        "load.h",
        "measurements.h",
        "workload.h",
    ],
    deps = [
        ":target",
        "//base:json",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "bench",
    srcs = ["command.cc"],
    visibility = ["//cli:__pkg__"],
    deps = [
        ":grpc_target",
        ":http_target",
        ":load",
        "//base:file",
        "//base:json",
        "//base:limits",
        "//base:status",
        "//cli:client",
        "//cli:command",
        "//cli:terminal",
    ],
)
