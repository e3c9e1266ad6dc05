load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "verification",
    srcs = ["verification.cc"],
    hdrs = ["verification.h"],
    deps = ["//base:types"],
)

cc_library(
    name = "draft_policy",
    srcs = ["draft_policy.cc"],
    hdrs = ["draft_policy.h"],
    deps = [
        "//model:layer_types",
        "//worker/model:cost",
    ],
)

cc_library(
    name = "drafter",
    hdrs = ["drafter.h"],
    deps = [
        "//base:types",
        "//kernels:backend",
        "//worker/model:cost",
        "//worker/step:slot",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "ngram_drafter",
    srcs = ["ngram_index.cc"],
    hdrs = [
        "ngram_drafter.h",
        "ngram_index.h",
    ],
    deps = [
        ":drafter",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "mtp_drafter",
    srcs = ["mtp_drafter.cc"],
    hdrs = ["mtp_drafter.h"],
    deps = [
        ":drafter",
        "//base:status",
        "//worker/step:step_context",
    ],
)

cc_test(
    name = "speculation_test",
    srcs = [
        "draft_policy_test.cc",
        "speculation_test.cc",
    ],
    deps = [
        ":draft_policy",
        ":ngram_drafter",
        ":verification",
        "//base:types",
        "//base/testing",
        "//kernels/reference",
        "//model:parse_config",
        "//worker/model:decoder",
    ],
)

cc_binary(
    name = "ngram_bench",
    srcs = ["ngram_bench.cc"],
    deps = [
        ":ngram_drafter",
        "@prebuilt//:absl",
    ],
)

cc_binary(
    name = "draft_logits",
    testonly = True,
    srcs = ["draft_logits.cc"],
    deps = [
        "//base:status",
        "//checkpoint:model_files",
        "//kernels/cpu:collective",
        "//model:parse_config",
        "//worker:device",
        "//worker/model:decoder",
        "//worker/step:kv_binding",
    ],
)
