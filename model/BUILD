load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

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
    srcs = ["encoding.cc"],
    hdrs = [
        "cache_class.h",
        "cache_layout.h",
        "encoding.h",
        "hyper_connections.h",
        "latent.h",
        "mlp.h",
        "quantization.h",
        "retention.h",
    ],
    visibility = ["//base:users"],
    deps = [
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "model_config",
    srcs = ["model_config.cc"],
    hdrs = [
        "model_config.h",
        "tensor_names.h",
    ],
    deps = [
        ":layer_types",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "adapter_targets",
    srcs = ["adapter_targets.cc"],
    hdrs = ["adapter_targets.h"],
    deps = [
        ":model_config",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "pool_pages",
    srcs = ["pool_pages.cc"],
    hdrs = ["pool_pages.h"],
    deps = [
        ":layer_types",
        "//base:limits",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "config_digest",
    srcs = ["config_digest.cc"],
    hdrs = ["config_digest.h"],
    deps = [
        ":model_config",
        "//base:sha256",
        "@prebuilt//:absl",
        "@prebuilt//:boost",
    ],
)

cc_library(
    name = "field_readers",
    srcs = [
        "read_attention.cc",
        "read_delta_net.cc",
        "read_fields.cc",
        "read_latent.cc",
        "rope.cc",
    ],
    hdrs = [
        "read_attention.h",
        "read_delta_net.h",
        "read_fields.h",
        "read_latent.h",
        "rope.h",
    ],
    visibility = ["//model/families:__pkg__"],
    deps = [
        ":model_config",
        "//base:json",
        "//base:status",
    ],
)

cc_library(
    name = "sixteen_bit_type",
    hdrs = ["sixteen_bit_type.h"],
    deps = [":model_config"],
)

cc_library(
    name = "parse_config",
    srcs = [
        "parse_config.cc",
        "read_quantization.cc",
    ],
    hdrs = [
        "parse_config.h",
        "read_quantization.h",
    ],
    deps = [
        ":layer_types",
        ":model_config",
        "//base:json",
        "//base:status",
        "//model/families",
    ],
)

cc_library(
    name = "config_overrides",
    srcs = ["config_overrides.cc"],
    hdrs = ["config_overrides.h"],
    deps = [
        "//base:json",
        "//base:status",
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

cc_test(
    name = "model_test",
    srcs = [
        "model_test.cc",
        "quantization_test.cc",
    ],
    deps = [
        ":config_digest",
        ":config_overrides",
        ":generation_config",
        ":parse_config",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)
