load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

# native/ compiles the kernels with nvcc, and emulator/ as plain C++.
exports_files(["attention.cc"])

filegroup(
    name = "other_kernels",
    srcs = [
        "copies.cc",
        "int8_gemm.cc",
        "probes.cc",
        "rotate.cc",
        "routing.cc",
        "rows.cc",
        "sample.cc",
        "small_gemm.cc",
        "tiled_gemm.cc",
    ],
)

cc_library(
    name = "headers",
    hdrs = [
        "elements.h",
        "kernel.h",
        "kernel_table.h",
        "ptx.h",
        "ptx_native.h",
        "softmax_rows.h",
        "swizzled.h",
        "tiles.h",
    ],
    deps = ["//kernels/cuda:params"],
)
