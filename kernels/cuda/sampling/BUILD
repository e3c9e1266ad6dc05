load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = ["sampling_kernels.cc"],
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
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)
