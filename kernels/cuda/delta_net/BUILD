load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = ["delta_net_kernels.cc"],
)

cc_library(
    name = "params",
    hdrs = ["delta_net_params.h"],
    deps = [
        "//kernels:delta_net_layout",
        "//kernels:views",
    ],
)

cc_library(
    name = "delta_net",
    srcs = ["device_delta_net.cc"],
    hdrs = ["device_delta_net.h"],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)
