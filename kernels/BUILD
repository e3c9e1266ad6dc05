load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//kernels/cuda/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")

package(default_visibility = [":users"])

package_group(
    name = "users",
    packages = [
        "//kernels/...",
        "//worker/...",
    ],
)

cc_library(
    name = "views",
    hdrs = [
        "buffer.h",
        "views.h",
    ],
    deps = ["//base:types"],
)

cc_library(
    name = "sampling",
    srcs = ["sampling.cc"],
    hdrs = ["sampling.h"],
    deps = ["//base:types"],
)

cc_library(
    name = "backend",
    srcs = ["backend.cc"],
    hdrs = [
        "accelerator.h",
        "backend.h",
        "collective.h",
        "kv_pool.h",
    ],
    deps = [
        ":sampling",
        ":views",
        "//base:gpu_features",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "host_backend",
    srcs = [
        "host_backend.cc",
        "host_routing.cc",
        "host_routing.h",
    ],
    hdrs = ["host_backend.h"],
    visibility = [":__subpackages__"],
    deps = [
        ":backend",
        "//base:status",
    ],
)

cc_library(
    name = "host_matrix",
    srcs = ["host_matrix.cc"],
    hdrs = ["host_matrix.h"],
    deps = [":backend"],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    deps = [
        ":backend",
        ":host_matrix",
        "//base:testing",
    ],
)

cc_test(
    name = "conformance_test",
    timeout = "long",
    srcs = [
        "conformance.cc",
        "conformance.h",
        "conformance_attention_test.cc",
        "conformance_dense_test.cc",
        "conformance_experts_test.cc",
        "conformance_sampling_test.cc",
    ],
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        ":testing",
        "//base:file",
        "//kernels/cpu",
        "//kernels/cuda",
        "//kernels/reference",
        "@prebuilt//:highway",
    ],
)
