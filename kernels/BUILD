load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [":users"])

package_group(
    name = "users",
    packages = [
        "//kernels/...",
        "//worker/...",
    ],
)

cc_library(
    name = "backend",
    srcs = ["sampling.cc"],
    hdrs = [
        "backend.h",
        "collective.h",
        "kv_pool.h",
        "sampling.h",
        "views.h",
    ],
    deps = [
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "host_memory",
    srcs = ["host_memory.cc"],
    hdrs = ["host_memory.h"],
    visibility = [":__subpackages__"],
    deps = [
        ":backend",
        "//base:status",
    ],
)

cc_test(
    name = "conformance_test",
    srcs = [
        "conformance.h",
        "conformance_attention_test.cc",
        "conformance_dense_test.cc",
        "conformance_sampling_test.cc",
    ],
    deps = [
        "//base:testing",
        "//kernels/cpu",
        "//kernels/reference",
        "@prebuilt//:highway",
    ],
)
