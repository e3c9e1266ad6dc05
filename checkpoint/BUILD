load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    ":__subpackages__",
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    visibility = [
        ":__subpackages__",
        "//cache_store:__subpackages__",
    ],
    deps = [
        "//base:file",
        "//base:json",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "module_patterns",
    srcs = ["module_patterns.cc"],
    hdrs = ["module_patterns.h"],
    deps = [
        "//base:json",
        "@prebuilt//:absl",
        "@prebuilt//:pcre2",
    ],
)

cc_library(
    name = "declared_schemes",
    srcs = ["declared_schemes.cc"],
    hdrs = ["declared_schemes.h"],
    deps = [
        ":module_patterns",
        "//base:json",
        "//base:status",
        "//model:layer_types",
        "//model:parse_config",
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
        ":declared_schemes",
        ":module_patterns",
        ":safetensors",
        "//base:file",
        "//base:host",
        "//base:sha256",
        "//base:status",
        "//base:types",
        "//model:layer_types",
    ],
)

cc_library(
    name = "model_files",
    srcs = ["model_files.cc"],
    hdrs = ["model_files.h"],
    deps = [
        "//base:file",
        "//base:json",
        "//base:status",
        "//checkpoint/hub",
    ],
)

cc_library(
    name = "adapter_format",
    srcs = ["adapter_format.cc"],
    hdrs = ["adapter_format.h"],
    deps = [
        ":safetensors",
        "//base:status",
        "//base:types",
        "//model:adapter_targets",
    ],
)

cc_library(
    name = "adapter",
    srcs = [
        "adapter.cc",
        "peft_config.cc",
        "peft_config.h",
    ],
    hdrs = ["adapter.h"],
    deps = [
        ":adapter_format",
        ":model_files",
        ":module_patterns",
        ":safetensors",
        "//base:file",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//model:adapter_targets",
    ],
)

cc_test(
    name = "checkpoint_test",
    srcs = [
        "adapter_test.cc",
        "checkpoint_test.cc",
    ],
    deps = [
        ":adapter",
        ":adapter_format",
        ":model_files",
        ":safetensors",
        ":safetensors_properties",
        ":weights",
        "//base:file",
        "//base/testing",
        "//base/testing:garble",
        "//model:parse_config",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "safetensors_properties",
    testonly = True,
    hdrs = ["safetensors_properties.h"],
    deps = [
        ":safetensors",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "safetensors_fuzzer",
    testonly = True,
    srcs = ["safetensors_fuzzer.cc"],
    deps = [
        ":safetensors_properties",
        "//base/testing:garble",
    ],
)
