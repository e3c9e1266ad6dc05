load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//third_party/toolchain:cuda.bzl", "nvcc_objects")

nvcc_objects(
    name = "kernels",
    srcs = [
        "//kernels/cuda/device:attention.cc",
        "//kernels/cuda/device:other_kernels",
    ],
    deps = ["//kernels/cuda/device:headers"],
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
        "//kernels/cuda:runtime",
        "//kernels/cuda/device:headers",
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
