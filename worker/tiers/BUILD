load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "block_identity",
    hdrs = ["block_identity.h"],
    deps = [
        "//base:types",
        "//cache_store/format:block_key",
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
        "//base:rank_timing",
        "//base:status",
        "//base:types",
        "//model:layer_types",
        "//proto:step",
    ],
)

cc_library(
    name = "cache_tiers",
    srcs = [
        "block_network.cc",
        "cache_tiers.cc",
        "host_blocks.cc",
        "peer_shards.cc",
        "rank_shards.cc",
        "shard_kinds.cc",
        "store_counters.cc",
    ],
    hdrs = [
        "block_network.h",
        "cache_tiers.h",
        "host_blocks.h",
        "peer_shards.h",
        "rank_shards.h",
        "shard_kinds.h",
        "store_counters.h",
    ],
    deps = [
        ":block_identity",
        ":block_transfer",
        "//base:host",
        "//base:limits",
        "//base:sha256",
        "//base:status",
        "//base:task_queue",
        "//base/net:rpc",
        "//cache_store:shard_store",
        "//cache_store/format:block_key",
        "//cache_store/objects:open_store",
        "//checkpoint:weights",
        "//kernels:backend",
        "//proto:rank",
        "//proto:rank_grpc",
        "//proto:step",
        "//worker/model:kv_cache",
    ],
)

cc_test(
    name = "block_transfer_test",
    srcs = ["block_transfer_test.cc"],
    deps = [
        ":block_transfer",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)
