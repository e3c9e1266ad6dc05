load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//kernels/cuda:__subpackages__"])

exports_files(["attention_kernels.cc"])

filegroup(
    name = "kernels",
    srcs = [
        "library_input_kernels.cc",
        "rope_kernels.cc",
    ],
)

cc_library(
    name = "params",
    hdrs = ["attention_params.h"],
    deps = [
        "//kernels/cuda/pages:params",
        "//kernels/cuda/runtime:params",
    ],
)

cc_library(
    name = "kernel_headers",
    hdrs = [
        "fp8_tiles.h",
        "merge_parts.h",
        "softmax_rows.h",
    ],
    deps = [
        ":params",
        "//kernels/cuda/runtime:kernel_headers",
    ],
)

cc_library(
    name = "attention",
    srcs = [
        "attention_planner.cc",
        "flashinfer_prefill.cc",
        "paged_attention.cc",
        "prefill_planner.cc",
    ],
    hdrs = [
        "attention_planner.h",
        "flashinfer_prefill.h",
        "library_plan.h",
        "paged_attention.h",
        "prefill_planner.h",
    ],
    deps = [
        ":params",
        "//kernels:backend",
        "//kernels:kv_scales",
        "//kernels/cuda/pages",
        "//kernels/cuda/runtime:queue",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "attention_planner_test",
    testonly = True,
    srcs = ["attention_planner_test.cc"],
    deps = [
        ":attention",
        "//base/testing",
    ],
    alwayslink = True,
)

cc_library(
    name = "flashinfer_prefill_test",
    testonly = True,
    srcs = ["flashinfer_prefill_test.cc"],
    deps = [
        ":attention",
        "//kernels/conformance:runners",
        "//kernels/cuda:hopper_testing",
    ],
    alwayslink = True,
)
