load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//kernels/cuda/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")

package(default_visibility = [":__subpackages__"])

cc_library(
    name = "runtime",
    hdrs = ["runtime.h"],
    deps = [
        "//base:status",
        "//kernels:views",
    ],
)

cc_library(
    name = "params",
    hdrs = [
        "attention_params.h",
        "expert_params.h",
        "int8_params.h",
        "params.h",
        "probe_params.h",
        "sample_params.h",
    ],
    deps = [
        "//kernels:sampling",
        "//kernels:views",
    ],
)

# The backend's host code. It needs no CUDA to build.
cc_library(
    name = "cuda",
    srcs = [
        "attention_planner.cc",
        "cuda_backend.cc",
        "device_matrix.cc",
        "device_matrix.h",
        "device_sampler.cc",
        "device_sampler.h",
        "experts.cc",
        "experts.h",
        "guarded_communicator.cc",
        "guarded_communicator.h",
        "int8_matmul.cc",
        "int8_matmul.h",
        "invariant_gemms.cc",
        "invariant_gemms.h",
        "library.cc",
        "matmul.cc",
        "matmul.h",
        "nccl_collective.cc",
        "nccl_collective.h",
        "nccl_settings.cc",
        "page_pool.cc",
        "page_pool.h",
        "paged_attention.cc",
        "paged_attention.h",
        "queue.cc",
    ],
    hdrs = [
        "attention_planner.h",
        "cuda_backend.h",
        "library.h",
        "nccl_settings.h",
        "queue.h",
    ],
    visibility = ["//kernels:users"],
    deps = [
        ":params",
        ":runtime",
        "//base:nccl_advice",
        "//kernels:backend",
    ],
)

cc_library(
    name = "cute_layouts",
    testonly = True,
    srcs = ["cute_layouts.cc"],
    hdrs = ["cute_layouts.h"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "@cuda//:headers",
        "@prebuilt//:cute",
    ],
)

cc_test(
    name = "cuda_test",
    srcs = [
        "attention_planner_test.cc",
        "collective_test.cc",
        "matmul_test.cc",
        "ptx_test.cc",
    ],
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        ":cuda",
        ":cute_layouts",
        "//kernels:testing",
    ],
)
