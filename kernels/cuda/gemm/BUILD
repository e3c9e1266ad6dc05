load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = [
        "quantized_row_kernels.cc",
        "small_gemm_kernels.cc",
        "small_quantized_kernels.cc",
        "tiled_gemm_kernels.cc",
        "tiled_quantized_kernels.cc",
    ],
)

cc_library(
    name = "params",
    hdrs = [
        "quantized_params.h",
        "small_gemm_params.h",
        "strip_layout.h",
    ],
    deps = [
        "//kernels:views",
        "//kernels/cuda/experts:params",
        "//kernels/cuda/runtime:params",
        "//model:layer_types",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = [
        "strips.h",
        "tiles.h",
        "widening.h",
    ],
    deps = [
        ":params",
        "//kernels/cuda/experts:params",
        "//kernels/cuda/runtime:kernel_headers",
        "//model:layer_types",
    ],
)

cc_library(
    name = "gemm",
    srcs = [
        "block_scales.cc",
        "cublas_fp8.cc",
        "device_matrix.cc",
        "invariant_gemms.cc",
        "matmul.cc",
        "pack_strips.cc",
        "quantized_matmul.cc",
    ],
    hdrs = [
        "block_scales.h",
        "cublas_fp8.h",
        "device_matrix.h",
        "fp8_activations.h",
        "invariant_gemms.h",
        "matmul.h",
        "pack_strips.h",
        "products.h",
        "quantized_matmul.h",
    ],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/experts:params",
        "//kernels/cuda/runtime",
        "//kernels/cuda/runtime:kernel_headers",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "matmul_test",
    testonly = True,
    srcs = [
        "matmul_test.cc",
        "quantized_matmul_test.cc",
    ],
    deps = [
        ":gemm",
        "//kernels:backend",
        "//kernels:testing",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
    ],
    alwayslink = True,
)

cc_library(
    name = "library_products_test",
    testonly = True,
    srcs = ["library_products_test.cc"],
    deps = [
        "//kernels/conformance:runners",
        "//kernels/cuda:hopper_testing",
    ],
    alwayslink = True,
)
