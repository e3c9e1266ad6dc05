load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cache_store:__subpackages__",
    "//cli:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "upkeep",
    srcs = [
        "collector.cc",
        "eviction_order.cc",
        "inventory.cc",
        "verifier.cc",
    ],
    hdrs = [
        "collector.h",
        "eviction_order.h",
        "inventory.h",
        "verifier.h",
    ],
    deps = [
        "//base:status",
        "//base:task_queue",
        "//cache_store/format:shard",
        "//cache_store/objects:object_store",
    ],
)
