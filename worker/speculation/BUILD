load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "speculation",
    srcs = [
        "draft_policy.cc",
        "ngram_drafter.cc",
        "speculation.cc",
    ],
    hdrs = [
        "draft_policy.h",
        "ngram_drafter.h",
        "speculation.h",
    ],
    deps = [
        "//base:types",
        "//model:model_config",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "mtp_drafter",
    srcs = ["mtp_drafter.cc"],
    hdrs = ["mtp_drafter.h"],
    deps = [
        "//base:status",
        "//worker/model:decoder",
        "//worker/step:kv_binding",
        "//worker/step:slot",
    ],
)

cc_test(
    name = "draft_policy_test",
    srcs = ["draft_policy_test.cc"],
    deps = [
        ":speculation",
        "//base/testing",
        "//model:model_config",
    ],
)

cc_binary(
    name = "ngram_bench",
    srcs = ["ngram_bench.cc"],
    deps = [
        ":speculation",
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
        "//model:model_config",
        "//worker:device",
        "//worker/model:decoder",
        "//worker/step:kv_binding",
    ],
)
