load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = [
        "int8_gemm_kernels.cc",
        "small_gemm_kernels.cc",
        "tiled_gemm_kernels.cc",
    ],
)

cc_library(
    name = "params",
    hdrs = [
        "int8_params.h",
        "small_gemm_params.h",
    ],
    deps = [
        "//kernels:views",
        "//kernels/cuda/experts:params",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = ["tiles.h"],
    deps = [
        "//kernels/cuda/experts:params",
        "//kernels/cuda/runtime:kernel_headers",
    ],
)

cc_library(
    name = "gemm",
    srcs = [
        "device_matrix.cc",
        "int8_matmul.cc",
        "invariant_gemms.cc",
        "matmul.cc",
    ],
    hdrs = [
        "device_matrix.h",
        "int8_matmul.h",
        "invariant_gemms.h",
        "matmul.h",
    ],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/experts:params",
        "//kernels/cuda/runtime",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "matmul_test",
    testonly = True,
    srcs = ["matmul_test.cc"],
    deps = [
        "//kernels:backend",
        "//kernels:testing",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
    ],
    alwayslink = True,
)
