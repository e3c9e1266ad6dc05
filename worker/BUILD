load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("//kernels/cuda/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")

package(default_visibility = [
    "//cli:__pkg__",
    "//tests:__pkg__",
    "//worker:__subpackages__",
])

cc_library(
    name = "sharding",
    srcs = ["sharding.cc"],
    hdrs = ["sharding.h"],
    deps = ["//checkpoint:model_config"],
)

cc_library(
    name = "quantize",
    srcs = ["quantize.cc"],
    hdrs = ["quantize.h"],
    # At -O2, GCC leaves loops of unknown length scalar.
    copts = ["-O3"],
    deps = ["//base:types"],
)

cc_library(
    name = "decoder",
    srcs = [
        "decoder.cc",
        "layers.cc",
        "model_weights.cc",
        "tensor_loader.cc",
    ],
    hdrs = [
        "decoder.h",
        "layers.h",
        "model_weights.h",
        "tensor_loader.h",
    ],
    deps = [
        ":quantize",
        ":sharding",
        "//base:status",
        "//checkpoint:weights",
        "//kernels:backend",
    ],
)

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
    name = "speculation",
    srcs = [
        "ngram_drafter.cc",
        "speculation.cc",
    ],
    hdrs = [
        "ngram_drafter.h",
        "speculation.h",
    ],
    deps = [
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_binary(
    name = "ngram_bench",
    srcs = ["ngram_bench.cc"],
    deps = [":speculation"],
)

cc_library(
    name = "step_runner",
    srcs = [
        "draft_policy.cc",
        "graph_cache.cc",
        "mask_mailbox.cc",
        "mtp_drafter.cc",
        "mtp_drafter.h",
        "slot.cc",
        "step_runner.cc",
    ],
    hdrs = [
        "draft_policy.h",
        "graph_cache.h",
        "mask_mailbox.h",
        "slot.h",
        "step_runner.h",
    ],
    deps = [
        ":decoder",
        ":kv_binding",
        ":speculation",
        "//proto:step",
    ],
)

cc_library(
    name = "block_transfer",
    srcs = [
        "block_restorer.cc",
        "block_saver.cc",
        "host_tier.cc",
    ],
    hdrs = [
        "block_restorer.h",
        "block_saver.h",
        "host_tier.h",
    ],
    deps = [
        "//base:status",
        "//proto:step",
    ],
)

cc_library(
    name = "cache_tiers",
    srcs = [
        "cache_tiers.cc",
        "rank_shards.cc",
        "store_counters.cc",
    ],
    hdrs = [
        "cache_tiers.h",
        "rank_shards.h",
        "store_counters.h",
    ],
    deps = [
        ":block_transfer",
        "//base:task_queue",
        "//cache_store:open_store",
        "//cache_store:shard_store",
        "//checkpoint:weights",
        "//kernels:backend",
        "//proto:rank",
    ],
)

cc_library(
    name = "rank",
    srcs = [
        "model_source.cc",
        "pool_size.cc",
        "pool_size.h",
        "protocol_checks.cc",
        "rank.cc",
        "standby.cc",
    ],
    hdrs = [
        "model_source.h",
        "protocol_checks.h",
        "rank.h",
        "standby.h",
    ],
    deps = [
        ":cache_tiers",
        ":device",
        ":step_runner",
        "//base:host",
        "//base:limits",
        "//cache_store:block_key",
        "//checkpoint:model_files",
        "//kernels/cpu:collective",
        "//worker/diagnostics:self_check",
    ],
)

cc_library(
    name = "device",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    deps = [
        "//base:host",
        "//kernels/cpu",
        "//kernels/cuda",
        "//kernels/reference",
    ],
)

cc_binary(
    name = "attention_bench",
    srcs = ["attention_bench.cc"],
    deps = [
        ":device",
        ":kv_binding",
    ],
)

cc_binary(
    name = "load_bench",
    srcs = ["load_bench.cc"],
    deps = [
        ":decoder",
        ":device",
        "//base:file",
    ],
)

cc_binary(
    name = "draft_logits",
    testonly = True,
    srcs = ["draft_logits.cc"],
    deps = [
        ":decoder",
        ":device",
        ":kv_binding",
        "//checkpoint:model_files",
        "//kernels/cpu:collective",
    ],
)

cc_library(
    name = "peer_network",
    srcs = ["peer_network.cc"],
    hdrs = ["peer_network.h"],
    deps = [
        "//base:rpc",
        "//kernels/cpu:collective",
        "//proto:rank_grpc",
    ],
)

cc_library(
    name = "readiness",
    srcs = ["readiness.cc"],
    hdrs = ["readiness.h"],
    deps = [
        "//proto:rank",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "readiness_test",
    srcs = ["readiness_test.cc"],
    deps = [
        ":readiness",
        "@prebuilt//:gtest_main",
    ],
)

cc_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    deps = [
        ":peer_network",
        ":rank",
        "//kernels/cpu:collective",
        "//kernels/cuda",
    ],
)

cc_library(
    name = "worker",
    srcs = [
        "transport.cc",
        "transport.h",
        "worker.cc",
        "worker_client.cc",
    ],
    hdrs = [
        "worker.h",
        "worker_client.h",
    ],
    deps = [
        ":rank",
        ":readiness",
        ":rendezvous",
        "//base:local_socket",
        "//base:rank_timing",
        "//base:rpc",
    ],
)

cc_test(
    name = "quantize_test",
    srcs = ["quantize_test.cc"],
    deps = [
        ":quantize",
        "//base:testing",
    ],
)

cc_test(
    name = "worker_test",
    srcs = [
        "block_transfer_test.cc",
        "contracts_test.cc",
        "draft_policy_test.cc",
        "graph_cache_test.cc",
        "step_runner_test.cc",
    ],
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        ":block_transfer",
        ":device",
        ":step_runner",
        "//base:testing",
        "//kernels:testing",
        "//kernels/cpu",
        "//kernels/cpu:collective",
    ],
)
