load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

cc_library(
    name = "nccl_settings",
    srcs = ["nccl_settings.cc"],
    hdrs = ["nccl_settings.h"],
    visibility = ["//kernels:users"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "collective",
    srcs = [
        "guarded_communicator.cc",
        "nccl_collective.cc",
    ],
    hdrs = [
        "guarded_communicator.h",
        "nccl_collective.h",
    ],
    deps = [
        "//base:nccl_advice",
        "//kernels:backend",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "collective_test",
    testonly = True,
    srcs = ["collective_test.cc"],
    deps = [
        ":nccl_settings",
        "//kernels:backend",
        "//kernels:testing",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
    ],
    alwayslink = True,
)
