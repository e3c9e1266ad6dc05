load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    ":__subpackages__",
    "//checkpoint:__subpackages__",
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "layer_types",
    hdrs = [
        "cache_layout.h",
        "layer_class.h",
        "mlp.h",
        "retention.h",
    ],
    visibility = ["//base:users"],
)

cc_library(
    name = "model_config",
    srcs = [
        "attention_config.cc",
        "experts_config.cc",
        "families/family.cc",
        "families/family.h",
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
        ":layer_types",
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
