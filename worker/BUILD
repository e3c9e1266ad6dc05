load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "device",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    deps = [
        "//base:host",
        "//base:status",
        "//base:types",
        "//kernels/cpu",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
        "//kernels/reference",
    ],
)

cc_library(
    name = "protocol_checks",
    srcs = ["protocol_checks.cc"],
    hdrs = ["protocol_checks.h"],
    deps = [
        "//base:limits",
        "//base:status",
        "//base:types",
        "//cache_store/format:block_key",
        "//checkpoint:adapter",
        "//model:model_config",
        "//model:parse_config",
        "//proto:rank",
        "//worker/tiers:block_identity",
    ],
)

cc_library(
    name = "rank",
    srcs = [
        "assign_options.cc",
        "assign_options.h",
        "check_weights.cc",
        "footprint.cc",
        "footprint.h",
        "memory_plan.cc",
        "model_source.cc",
        "pool_size.cc",
        "pool_size.h",
        "rank.cc",
        "rank_loader.cc",
        "staged_weights.cc",
    ],
    hdrs = [
        "check_weights.h",
        "memory_plan.h",
        "model_source.h",
        "rank.h",
        "rank_loader.h",
        "staged_weights.h",
    ],
    deps = [
        ":device",
        ":protocol_checks",
        "//base:file",
        "//base:host",
        "//base:limits",
        "//base:status",
        "//base:task_queue",
        "//base:types",
        "//base:units",
        "//checkpoint:declared_schemes",
        "//checkpoint:model_files",
        "//checkpoint:weights",
        "//kernels:backend",
        "//kernels/cpu:collective",
        "//kernels/cuda/runtime:counting_runtime",
        "//model:config_digest",
        "//model:layer_types",
        "//model:model_config",
        "//model:parse_config",
        "//model:pool_pages",
        "//model:sixteen_bit_type",
        "//proto:rank",
        "//worker/diagnostics:self_check",
        "//worker/model:decoder",
        "//worker/model:delta_net",
        "//worker/model:input_cuts",
        "//worker/model:sharding",
        "//worker/speculation:mtp_drafter",
        "//worker/speculation:ngram_drafter",
        "//worker/step:kv_binding",
        "//worker/step:step_runner",
        "//worker/tiers:cache_tiers",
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

cc_library(
    name = "worker",
    srcs = [
        "adapter_receiver.cc",
        "transport.cc",
        "transport.h",
        "worker.cc",
        "worker_client.cc",
    ],
    hdrs = [
        "adapter_receiver.h",
        "worker.h",
        "worker_client.h",
    ],
    deps = [
        ":protocol_checks",
        ":rank",
        ":readiness",
        "//base:host",
        "//base:rank_timing",
        "//base:sha256",
        "//base:status",
        "//base:task_queue",
        "//base/net:local_socket",
        "//base/net:rpc",
        "//kernels:backend",
        "//proto:rank",
        "//proto:rank_grpc",
        "//worker/collective:rendezvous",
    ],
)

cc_test(
    name = "worker_test",
    srcs = [
        "adapter_receiver_test.cc",
        "check_weights_test.cc",
        "readiness_test.cc",
    ],
    deps = [
        ":rank",
        ":readiness",
        ":worker",
        "//base:file",
        "//base/testing",
    ],
)
