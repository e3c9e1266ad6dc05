load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

cc_library(
    name = "runtime",
    hdrs = ["runtime.h"],
    visibility = ["//kernels:users"],
    deps = [
        ":library_calls",
        "//base:types",
        "//kernels:views",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "library_calls",
    hdrs = ["library_calls.h"],
)

cc_library(
    name = "params",
    hdrs = [
        "params.h",
        "probe_params.h",
    ],
    deps = [
        "//base:types",
        "//kernels:views",
    ],
)

cc_library(
    name = "queue",
    srcs = ["queue.cc"],
    hdrs = [
        "candidate.h",
        "queue.h",
        "scratch.h",
    ],
    visibility = ["//kernels:users"],
    deps = [
        ":params",
        ":runtime",
        "//base:gpu_features",
        "//base:status",
    ],
)

cc_library(
    name = "library",
    srcs = ["library.cc"],
    hdrs = ["library.h"],
    visibility = ["//kernels:users"],
    deps = [
        ":runtime",
        "//kernels/cuda/collective:nccl_settings",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "counting_runtime",
    srcs = ["counting_runtime.cc"],
    hdrs = ["counting_runtime.h"],
    visibility = ["//kernels:users"],
    deps = [
        ":runtime",
        "//base:types",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = [
        "elements.h",
        "kernel.h",
        "kernel_table.h",
        "ptx.h",
        "ptx_native.h",
        "swizzled.h",
    ],
    deps = [
        ":params",
        "//base:types",
    ],
)

filegroup(
    name = "kernels",
    srcs = ["probe_kernels.cc"],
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
        "@flashinfer//:cutlass",
    ],
)

cc_library(
    name = "ptx_test",
    testonly = True,
    srcs = ["ptx_test.cc"],
    deps = [
        ":cute_layouts",
        ":library",
        ":params",
        ":queue",
        "//base/testing",
    ],
    alwayslink = True,
)
