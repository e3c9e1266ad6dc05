load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__pkg__",
    "//worker:__subpackages__",
])

cc_library(
    name = "block_key",
    srcs = ["block_key.cc"],
    hdrs = ["block_key.h"],
    visibility = [
        "//coordinator:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//base:sha256",
        "//base:types",
    ],
)

cc_library(
    name = "manifest",
    srcs = ["manifest.cc"],
    hdrs = ["manifest.h"],
    deps = [
        "//base:status",
        "//base:types",
        "//proto:manifest",
    ],
)

cc_library(
    name = "location",
    srcs = ["location.cc"],
    hdrs = ["location.h"],
    visibility = [
        "//cli:__pkg__",
        "//coordinator:__pkg__",
    ],
    deps = ["//base:status"],
)

cc_library(
    name = "object_store",
    srcs = ["object_store.cc"],
    hdrs = ["object_store.h"],
    deps = ["//base:status"],
)

cc_library(
    name = "open_store",
    srcs = [
        "aws_settings.cc",
        "aws_settings.h",
        "aws_xml.cc",
        "aws_xml.h",
        "directory_store.cc",
        "directory_store.h",
        "open_store.cc",
        "s3_store.cc",
        "s3_store.h",
    ],
    hdrs = ["open_store.h"],
    deps = [
        ":block_key",
        ":location",
        ":object_store",
        "//base:curl",
        "//base:file",
        "//base:host",
        "//base:json",
    ],
)

cc_library(
    name = "shard",
    srcs = [
        "shard.cc",
        "shard_path.cc",
    ],
    hdrs = [
        "shard.h",
        "shard_path.h",
    ],
    deps = [
        ":block_key",
        ":manifest",
        ":object_store",
        "//base:file",
        "//base:sha256",
        "//checkpoint:safetensors",
    ],
)

cc_library(
    name = "upkeep",
    srcs = [
        "collector.cc",
        "eviction_order.cc",
        "eviction_order.h",
        "inventory.cc",
        "verifier.cc",
    ],
    hdrs = [
        "collector.h",
        "inventory.h",
        "verifier.h",
    ],
    deps = [
        ":shard",
        "//base:task_queue",
    ],
)

cc_library(
    name = "shard_store",
    srcs = [
        "quota.cc",
        "shard_store.cc",
    ],
    hdrs = [
        "quota.h",
        "shard_store.h",
    ],
    deps = [":upkeep"],
)

cc_library(
    name = "test_blocks",
    testonly = True,
    hdrs = ["test_blocks.h"],
    deps = [":shard"],
)

cc_test(
    name = "cache_store_test",
    srcs = [
        "contract_test.cc",
        "format_test.cc",
    ],
    deps = [
        ":open_store",
        ":shard_store",
        ":test_blocks",
        "//base:testing",
    ],
)

cc_binary(
    name = "lookup_bench",
    testonly = True,
    srcs = ["lookup_bench.cc"],
    deps = [
        ":open_store",
        ":shard_store",
        ":test_blocks",
    ],
)

cc_library(
    name = "shard_fuzzer",
    testonly = True,
    srcs = ["shard_fuzzer.cc"],
    deps = [
        ":test_blocks",
        "//base:garble",
    ],
)
