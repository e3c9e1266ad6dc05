load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "shard_store",
    srcs = [
        "head_assembler.cc",
        "quota.cc",
        "shard_store.cc",
    ],
    hdrs = [
        "head_assembler.h",
        "quota.h",
        "shard_store.h",
    ],
    deps = [
        "//base:status",
        "//cache_store/format:shard",
        "//cache_store/objects:object_store",
        "//cache_store/upkeep",
    ],
)

cc_test(
    name = "cache_store_test",
    srcs = [
        "contract_test.cc",
        "format_test.cc",
        "head_assembler_test.cc",
        "quota_test.cc",
    ],
    deps = [
        ":shard_store",
        "//base:file",
        "//base:status",
        "//base:task_queue",
        "//base/testing",
        "//base/testing:wait",
        "//cache_store/format:block_key",
        "//cache_store/format:manifest",
        "//cache_store/format:test_blocks",
        "//cache_store/objects:location",
        "//cache_store/objects:open_store",
        "//cache_store/upkeep",
    ],
)

cc_binary(
    name = "lookup_bench",
    testonly = True,
    srcs = ["lookup_bench.cc"],
    deps = [
        ":shard_store",
        "//cache_store/format:test_blocks",
        "//cache_store/objects:open_store",
        "@prebuilt//:absl",
    ],
)
