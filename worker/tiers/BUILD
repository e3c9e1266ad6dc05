load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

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
        "//base:types",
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
        "//base:status",
        "//base:task_queue",
        "//cache_store:shard_store",
        "//cache_store/objects:open_store",
        "//checkpoint:weights",
        "//kernels:backend",
        "//proto:rank",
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
