load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = ["routing_kernels.cc"],
)

cc_library(
    name = "params",
    hdrs = ["expert_params.h"],
    deps = [
        "//kernels/cuda/runtime:library_calls",
        "//kernels/cuda/runtime:params",
        "//model:layer_types",
    ],
)

cc_library(
    name = "experts",
    srcs = [
        "cutlass_experts.cc",
        "experts.cc",
    ],
    hdrs = [
        "cutlass_experts.h",
        "experts.h",
    ],
    deps = [
        ":params",
        "//kernels/cuda/gemm",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)
