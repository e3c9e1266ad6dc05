load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "page_group",
    srcs = ["page_group.cc"],
    hdrs = [
        "page_group.h",
        "page_table.h",
    ],
    deps = [
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "radix_cache",
    srcs = [
        "radix_cache.cc",
    ],
    hdrs = [
        "radix_cache.h",
    ],
    deps = [
        ":page_group",
        ":sequence_tokens",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "sequence_tokens",
    srcs = ["sequence_tokens.cc"],
    hdrs = ["sequence_tokens.h"],
    deps = [
        "//base:types",
        "//cache_store/format:block_key",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "sequence",
    hdrs = [
        "logprob_list.h",
        "phase.h",
        "sequence.h",
    ],
    deps = [
        ":sequence_tokens",
        "//base:types",
        "//checkpoint:adapter",
        "//proto:step",
    ],
)

cc_library(
    name = "pool_options",
    hdrs = ["pool_options.h"],
    deps = ["//model:layer_types"],
)

cc_library(
    name = "retention_policies",
    srcs = [
        "last_window_policy.cc",
        "snapshot_cache.cc",
    ],
    hdrs = [
        "last_window_policy.h",
        "retention_policy.h",
        "snapshot_cache.h",
        "whole_prefix_policy.h",
    ],
    deps = [
        ":page_group",
        ":radix_cache",
        ":sequence_tokens",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "cache_manager",
    srcs = [
        "cache_manager.cc",
        "cache_search.cc",
        "cache_snapshots.cc",
        "cache_start.cc",
        "plan_encoding.h",
        "sequence_blocks.cc",
        "store_traffic.cc",
    ],
    hdrs = [
        "block_claims.h",
        "cache_manager.h",
        "sequence_blocks.h",
        "sequence_cache.h",
        "store_traffic.h",
    ],
    deps = [
        ":page_group",
        ":pool_options",
        ":radix_cache",
        ":retention_policies",
        ":sequence",
        ":sequence_tokens",
        "//base:status",
        "//base:types",
        "//cache_store/format:block_key",
        "//proto:step",
    ],
)

cc_library(
    name = "fair_share",
    srcs = ["fair_share.cc"],
    hdrs = ["fair_share.h"],
    deps = [":sequence"],
)

cc_library(
    name = "scheduler",
    srcs = [
        "adapter_allocator.cc",
        "admission.cc",
        "masks.cc",
        "schedule.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "adapter_allocator.h",
        "mask_pace.h",
        "scheduler.h",
    ],
    deps = [
        ":cache_manager",
        ":fair_share",
        ":pool_options",
        ":sequence",
        "//base:status",
        "//proto:step",
    ],
)

cc_library(
    name = "fake_ranks",
    testonly = True,
    srcs = ["fake_ranks.cc"],
    hdrs = ["fake_ranks.h"],
    deps = [
        ":sequence",
        "//base:sha256",
        "//base:types",
        "//model:layer_types",
        "//proto:step",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "scheduler_test",
    srcs = [
        "cache_manager_test.cc",
        "fair_share_test.cc",
        "page_group_test.cc",
        "scheduler_harness.cc",
        "scheduler_harness.h",
        "scheduler_test.cc",
        "sequence_test.cc",
        "simulation_test.cc",
        "snapshot_test.cc",
    ],
    deps = [
        ":cache_manager",
        ":fake_ranks",
        ":page_group",
        ":radix_cache",
        ":scheduler",
        ":sequence",
        ":sequence_tokens",
        "//base:types",
        "//base/testing",
        "//cache_store/format:block_key",
        "@prebuilt//:absl",
    ],
)
