load("//kernels/cuda/runtime/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")
load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

# The backend's host code. It needs no CUDA to build.
cc_library(
    name = "cuda",
    srcs = ["cuda_backend.cc"],
    hdrs = ["cuda_backend.h"],
    visibility = ["//kernels:users"],
    deps = [
        "//base:gpu_features",
        "//kernels:backend",
        "//kernels/cuda/attention",
        "//kernels/cuda/collective",
        "//kernels/cuda/delta_net",
        "//kernels/cuda/experts",
        "//kernels/cuda/gemm",
        "//kernels/cuda/hyper_connections",
        "//kernels/cuda/latent",
        "//kernels/cuda/latent:params",
        "//kernels/cuda/lora",
        "//kernels/cuda/pages",
        "//kernels/cuda/rows:params",
        "//kernels/cuda/runtime",
        "//kernels/cuda/sampling",
        "@prebuilt//:absl",
    ],
)

# runtime/native/ compiles the kernels with nvcc, and runtime/emulator/ as plain C++. The attention
# kernels are listed separately, since the emulator also builds them with planted defects.
filegroup(
    name = "other_kernels",
    srcs = [
        "//kernels/cuda/attention:kernels",
        "//kernels/cuda/delta_net:kernels",
        "//kernels/cuda/experts:kernels",
        "//kernels/cuda/gemm:kernels",
        "//kernels/cuda/hyper_connections:kernels",
        "//kernels/cuda/latent:kernels",
        "//kernels/cuda/lora:kernels",
        "//kernels/cuda/pages:kernels",
        "//kernels/cuda/rows:kernels",
        "//kernels/cuda/runtime:kernels",
        "//kernels/cuda/sampling:kernels",
    ],
)

# All the headers that the kernels' sources include.
cc_library(
    name = "kernel_headers",
    deps = [
        "//base:types",
        "//kernels/cuda/attention:kernel_headers",
        "//kernels/cuda/delta_net:params",
        "//kernels/cuda/experts:params",
        "//kernels/cuda/gemm:kernel_headers",
        "//kernels/cuda/gemm:params",
        "//kernels/cuda/hyper_connections:params",
        "//kernels/cuda/latent:kernel_headers",
        "//kernels/cuda/latent:params",
        "//kernels/cuda/lora:params",
        "//kernels/cuda/pages:params",
        "//kernels/cuda/rows:kernel_headers",
        "//kernels/cuda/rows:params",
        "//kernels/cuda/runtime:kernel_headers",
        "//kernels/cuda/runtime:params",
        "//kernels/cuda/sampling:kernel_headers",
    ],
)

cc_library(
    name = "hopper_testing",
    testonly = True,
    hdrs = ["hopper_testing.h"],
    deps = [
        ":cuda",
        "//kernels:backend",
        "//kernels:testing",
        "//kernels/cuda/runtime:library",
        "//kernels/reference",
    ],
)

# One program holds the tests of every folder, so that tools/gpu-check can carry it to a GPU.
cc_test(
    name = "cuda_test",
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        "//kernels/cuda/attention:attention_planner_test",
        "//kernels/cuda/attention:flashinfer_prefill_test",
        "//kernels/cuda/collective:collective_test",
        "//kernels/cuda/gemm:library_products_test",
        "//kernels/cuda/gemm:matmul_test",
        "//kernels/cuda/latent:flashinfer_mla_test",
        "//kernels/cuda/runtime:ptx_test",
        "//kernels/cuda/sampling:proposal_test",
    ],
)
