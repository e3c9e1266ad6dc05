load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = [
        "proposal_kernels.cc",
        "sampling_kernels.cc",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = ["row_logits.h"],
    deps = [
        ":params",
        "//kernels/cuda/runtime:kernel_headers",
    ],
)

cc_library(
    name = "params",
    hdrs = ["sample_params.h"],
    deps = [
        "//kernels:sampling",
        "//kernels:views",
    ],
)

cc_library(
    name = "sampling",
    srcs = ["device_sampler.cc"],
    hdrs = ["device_sampler.h"],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "proposal_test",
    testonly = True,
    srcs = ["proposal_test.cc"],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels:testing",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
    ],
    alwayslink = True,
)
