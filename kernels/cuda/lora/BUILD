load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

filegroup(
    name = "kernels",
    srcs = ["lora_kernels.cc"],
)

cc_library(
    name = "params",
    hdrs = ["lora_params.h"],
    deps = [
        "//kernels:lora_tiles",
        "//kernels:views",
    ],
)

cc_library(
    name = "lora",
    srcs = ["device_lora.cc"],
    hdrs = ["device_lora.h"],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)
