load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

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
    name = "shard",
    srcs = ["shard.cc"],
    hdrs = ["shard.h"],
    deps = [
        ":manifest",
        "//base:file",
        "//base:sha256",
        "//checkpoint:safetensors",
    ],
)

cc_library(
    name = "directory_store",
    srcs = ["directory_store.cc"],
    hdrs = ["directory_store.h"],
    deps = [
        ":block_key",
        ":shard",
    ],
)

cc_test(
    name = "cache_store_test",
    srcs = ["cache_store_test.cc"],
    deps = [
        ":directory_store",
        "//base:testing",
    ],
)
