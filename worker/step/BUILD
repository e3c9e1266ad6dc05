load("//kernels/cuda/runtime/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")
load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "kv_binding",
    srcs = ["kv_binding.cc"],
    hdrs = ["kv_binding.h"],
    deps = [
        "//base:status",
        "//kernels:backend",
    ],
)

cc_library(
    name = "slot",
    srcs = ["slot.cc"],
    hdrs = ["slot.h"],
    deps = [
        "//kernels:lora_tiles",
        "//kernels:sampling",
        "//proto:step",
        "//worker/speculation:draft_policy",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "step_context",
    srcs = [
        "graph_cache.cc",
        "step_context.cc",
    ],
    hdrs = [
        "graph_cache.h",
        "step_context.h",
    ],
    deps = [
        ":kv_binding",
        "//base:status",
        "//kernels:backend",
        "//worker/model:decoder",
    ],
)

cc_library(
    name = "step_runner",
    srcs = [
        "mask_mailbox.cc",
        "pooling.cc",
        "pooling.h",
        "state_runs.cc",
        "state_runs.h",
        "step_runner.cc",
    ],
    hdrs = [
        "mask_mailbox.h",
        "step_runner.h",
    ],
    deps = [
        ":slot",
        ":step_context",
        "//base:status",
        "//base:types",
        "//kernels:backend",
        "//proto:step",
        "//worker/speculation:draft_policy",
        "//worker/speculation:drafter",
        "//worker/speculation:verification",
    ],
)

cc_test(
    name = "step_test",
    srcs = [
        "graph_cache_test.cc",
        "kv_binding_test.cc",
        "step_runner_test.cc",
    ],
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        ":kv_binding",
        ":step_context",
        ":step_runner",
        "//base:host",
        "//base:types",
        "//base/testing",
        "//checkpoint:adapter_format",
        "//kernels:testing",
        "//kernels/cpu",
        "//kernels/cpu:collective",
        "//model:parse_config",
        "//worker:device",
        "//worker/speculation:mtp_drafter",
    ],
)

cc_binary(
    name = "attention_bench",
    srcs = ["attention_bench.cc"],
    deps = [
        ":kv_binding",
        "//base:status",
        "//worker:device",
    ],
)

cc_binary(
    name = "depth_bench",
    srcs = ["depth_bench.cc"],
    deps = [
        ":kv_binding",
        "//base:status",
        "//base:types",
        "//checkpoint:model_files",
        "//kernels:host_matrix",
        "//kernels/cpu:collective",
        "//model:parse_config",
        "//worker:device",
        "//worker/model:attention",
        "//worker/model:decoder",
    ],
)
