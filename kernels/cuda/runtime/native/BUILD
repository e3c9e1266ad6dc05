load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//third_party/toolchain:cuda.bzl", "nvcc_objects")

nvcc_objects(
    name = "kernels",
    srcs = [
        "//kernels/cuda:other_kernels",
        "//kernels/cuda/attention:attention_kernels.cc",
    ],
    deps = ["//kernels/cuda:kernel_headers"],
)

cc_binary(
    name = "libshardwell_cuda.so",
    srcs = [
        "cublas.cc",
        "device.cc",
        "native.h",
        "nccl.cc",
        "stream.cc",
        ":kernels",
    ],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--no-undefined"],
    linkshared = True,
    visibility = ["//kernels:users"],
    deps = [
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
