load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = ["row_kernels.cc"],
)

cc_library(
    name = "params",
    hdrs = ["row_params.h"],
    deps = [
        "//base:types",
        "//kernels:views",
        "//model:layer_types",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = ["gating.h"],
    deps = [
        "//kernels/cuda/runtime:kernel_headers",
        "//model:layer_types",
    ],
)
