load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//third_party/toolchain:cuda.bzl", "HOPPER_LIBRARY_FLAGS", "nvcc_objects")

nvcc_objects(
    name = "kernels",
    srcs = [
        "//kernels/cuda:other_kernels",
        "//kernels/cuda/attention:attention_kernels.cc",
    ],
    deps = ["//kernels/cuda:kernel_headers"],
)

cc_library(
    name = "hopper_libraries",
    hdrs = ["hopper_libraries.h"],
    deps = ["//kernels/cuda/runtime:library_calls"],
)

# Each template instance in these files takes up to a minute to compile.
nvcc_objects(
    name = "flashinfer_kernels",
    srcs = [
        "flashinfer_mla.cu",
        "flashinfer_prefill.cu",
    ],
    flags = HOPPER_LIBRARY_FLAGS + ["-use_fast_math"],
    deps = [
        ":hopper_libraries",
        "//base:types",
        "@flashinfer",
    ],
)

# Fast math would flush subnormal results to zero, which our own kernels keep.
nvcc_objects(
    name = "cutlass_kernels",
    srcs = ["cutlass_grouped_gemm.cu"],
    flags = HOPPER_LIBRARY_FLAGS,
    deps = [
        ":hopper_libraries",
        "//base:types",
        "@flashinfer",
    ],
)

cc_binary(
    name = "libshardwell_cuda.so",
    srcs = [
        "cublas.cc",
        "device.cc",
        "native.h",
        "nccl.cc",
        "stream.cc",
        ":cutlass_kernels",
        ":flashinfer_kernels",
        ":kernels",
    ],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--no-undefined"],
    linkshared = True,
    visibility = ["//kernels:users"],
    deps = [
        ":hopper_libraries",
        "//base:status",
        "//kernels/cuda:kernel_headers",
        "//kernels/cuda/runtime",
        "//kernels/cuda/runtime:kernel_headers",
        "@cuda//:libraries",
    ],
)

filegroup(
    name = "reports",
    srcs = [":kernels"],
    output_group = "reports",
)

sh_test(
    name = "no_spills_test",
    srcs = ["no_spills_test.sh"],
    args = ["$(rootpaths :reports)"],
    data = [":reports"],
)
