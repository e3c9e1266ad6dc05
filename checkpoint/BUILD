load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__pkg__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "model_config",
    srcs = [
        "attention_config.cc",
        "experts_config.cc",
        "family.cc",
        "family.h",
        "model_config.cc",
        "mtp_config.cc",
        "rope.cc",
        "rope.h",
    ],
    hdrs = [
        "model_config.h",
        "mtp_config.h",
    ],
    deps = [
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "generation_config",
    srcs = ["generation_config.cc"],
    hdrs = ["generation_config.h"],
    deps = [
        "//base:json",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    visibility = ["//cache_store:__pkg__"],
    deps = [
        "//base:file",
        "//base:json",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "weights",
    srcs = [
        "checkpoint_weights.cc",
        "dummy_weights.cc",
        "fingerprint.cc",
        "fingerprint.h",
    ],
    hdrs = ["weights.h"],
    deps = [
        ":safetensors",
        "//base:file",
        "//base:host",
        "//base:sha256",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "model_files",
    srcs = [
        "download.cc",
        "download.h",
        "http_client.cc",
        "hub.cc",
        "model_files.cc",
    ],
    hdrs = [
        "http_client.h",
        "hub.h",
        "model_files.h",
    ],
    deps = [
        "//base:curl",
        "//base:file",
        "//base:json",
        "//base:sha256",
        "//base:status",
    ],
)

cc_test(
    name = "checkpoint_test",
    srcs = ["checkpoint_test.cc"],
    deps = [
        ":generation_config",
        ":model_config",
        ":safetensors",
        ":safetensors_properties",
        ":weights",
        "//base:garble",
        "//base:testing",
    ],
)

cc_library(
    name = "safetensors_properties",
    testonly = True,
    hdrs = ["safetensors_properties.h"],
    deps = [":safetensors"],
)

cc_library(
    name = "safetensors_fuzzer",
    testonly = True,
    srcs = ["safetensors_fuzzer.cc"],
    deps = [
        ":safetensors_properties",
        "//base:garble",
    ],
)
