load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = [
        "indexer_kernels.cc",
        "latent_attention_kernels.cc",
        "latent_row_kernels.cc",
    ],
)

cc_library(
    name = "params",
    hdrs = ["latent_params.h"],
    deps = [
        "//kernels:latent_layout",
        "//kernels:views",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = ["latent_kernel.h"],
    deps = [
        ":params",
        "//kernels/cuda/runtime:kernel_headers",
    ],
)

cc_library(
    name = "latent",
    srcs = [
        "device_latent_attention.cc",
        "flashinfer_mla.cc",
        "mla_planner.cc",
    ],
    hdrs = [
        "device_latent_attention.h",
        "flashinfer_mla.h",
        "mla_planner.h",
    ],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/attention",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "flashinfer_mla_test",
    testonly = True,
    srcs = ["flashinfer_mla_test.cc"],
    deps = [
        ":latent",
        "//kernels:latent_trial",
        "//kernels/cuda:hopper_testing",
    ],
    alwayslink = True,
)
