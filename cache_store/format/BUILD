load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cache_store:__subpackages__",
    "//cli:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "block_key",
    srcs = ["block_key.cc"],
    hdrs = ["block_key.h"],
    visibility = [
        "//cache_store:__subpackages__",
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
    srcs = [
        "shard.cc",
        "shard_path.cc",
    ],
    hdrs = [
        "shard.h",
        "shard_class.h",
        "shard_path.h",
    ],
    deps = [
        ":block_key",
        ":manifest",
        "//base:file",
        "//base:sha256",
        "//base:sha256_each",
        "//base:status",
        "//base:types",
        "//cache_store/objects:object_store",
        "//checkpoint:safetensors",
        "//model:layer_types",
    ],
)

cc_library(
    name = "test_blocks",
    testonly = True,
    hdrs = ["test_blocks.h"],
    deps = [
        ":block_key",
        ":shard",
        "//base:types",
    ],
)

cc_library(
    name = "shard_fuzzer",
    testonly = True,
    srcs = ["shard_fuzzer.cc"],
    deps = [
        ":test_blocks",
        "//base/testing:garble",
        "@prebuilt//:absl",
    ],
)
