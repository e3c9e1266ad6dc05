load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load(":emulator.bzl", "KERNEL_COPTS", "emulated_library", "mutant_library")

package(
    default_testonly = True,
    default_visibility = ["//kernels:users"],
)

cc_library(
    name = "simt",
    srcs = [
        "ptx_emulated.cc",
        "simt.cc",
    ],
    hdrs = [
        "ptx_emulated.h",
        "simt.h",
    ],
    copts = [
        "-O3",
        "-fvisibility=hidden",
    ],
    deps = [
        "//kernels/cuda:kernel_headers",
        "//kernels/cuda/runtime:kernel_headers",
        "@prebuilt//:absl",
        "@prebuilt//:boost_context",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "other_kernels",
    srcs = ["//kernels/cuda:other_kernels"],
    copts = KERNEL_COPTS,
    deps = [":simt"],
)

cc_library(
    name = "all_but_attention",
    srcs = [
        "communicator.cc",
        "cutlass.cc",
        "defect.cc",
        "defect.h",
        "device.cc",
        "emulator.h",
        "flashinfer.cc",
        "gemm.cc",
        "memory.cc",
        "stream.cc",
    ],
    copts = ["-fvisibility=hidden"],
    deps = [
        ":other_kernels",
        ":simt",
        "//base:host",
        "//base:status",
        "//base:types",
        "//kernels/cuda/attention:params",
        "//kernels/cuda/gemm:params",
        "//kernels/cuda/runtime",
        "//kernels/cuda/runtime:kernel_headers",
    ],
    alwayslink = True,
)

emulated_library(name = "libshardwell_cuda_emulated.so")

mutant_library(
    name = "no_barrier",
    new = "",
    old = "SyncBlock();  // This tile is whole.*",
)

mutant_library(
    name = "next_page",
    new = "table[i + 1] : 0",
    old = "table.i. : 0",
)

cc_test(
    name = "simt_test",
    srcs = ["simt_test.cc"],
    deps = [
        ":simt",
        "//base/testing",
    ],
)

sh_test(
    name = "mutants_test",
    srcs = ["mutants_test.sh"],
    args = [
        "$(rootpath //kernels/conformance:conformance_test)",
        "$(rootpath :libshardwell_cuda_emulated.so)",
        "$(rootpath :libno_barrier.so)",
        "$(rootpath :libnext_page.so)",
    ],
    data = [
        ":libnext_page.so",
        ":libno_barrier.so",
        ":libshardwell_cuda_emulated.so",
        "//kernels/conformance:conformance_test",
    ],
)
