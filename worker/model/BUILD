load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "sharding",
    srcs = ["sharding.cc"],
    hdrs = ["sharding.h"],
    deps = [
        "//base:types",
        "//kernels:views",
        "//model:model_config",
    ],
)

cc_library(
    name = "input_cuts",
    srcs = ["input_cuts.cc"],
    hdrs = ["input_cuts.h"],
    deps = [
        "//checkpoint/quantization:rounding",
        "//model:model_config",
    ],
)

cc_library(
    name = "cost",
    hdrs = ["cost.h"],
)

cc_library(
    name = "kv_cache",
    srcs = ["kv_cache.cc"],
    hdrs = ["kv_cache.h"],
    deps = [
        "//base:status",
        "//kernels:backend",
        "//model:layer_types",
    ],
)

cc_library(
    name = "linear",
    srcs = ["linear.cc"],
    hdrs = [
        "linear.h",
        "pass.h",
        "slice.h",
    ],
    deps = [
        ":kv_cache",
        "//base:types",
        "//kernels:backend",
    ],
)

cc_library(
    name = "adapter_slots",
    srcs = ["adapter_slots.cc"],
    hdrs = ["adapter_slots.h"],
    deps = [
        ":linear",
        "//base:json",
        "//base:status",
        "//checkpoint:adapter_format",
        "//kernels:backend",
        "//model:adapter_targets",
    ],
)

cc_library(
    name = "tensor_loader",
    srcs = ["tensor_loader.cc"],
    hdrs = ["tensor_loader.h"],
    deps = [
        ":adapter_slots",
        ":linear",
        "//base:status",
        "//checkpoint:weights",
        "//checkpoint/quantization:readers",
        "//checkpoint/quantization:rounding",
        "//kernels:backend",
    ],
)

cc_library(
    name = "layer",
    srcs = [
        "layer.cc",
        "residual.cc",
        "residual_streams.cc",
    ],
    hdrs = [
        "layer.h",
        "residual.h",
        "residual_streams.h",
    ],
    deps = [
        ":cost",
        ":kv_cache",
        ":linear",
        ":tensor_loader",
        "//base:status",
        "//kernels:backend",
        "//model:model_config",
    ],
)

cc_library(
    name = "row_parallel",
    srcs = ["row_parallel.cc"],
    hdrs = ["row_parallel.h"],
    deps = [
        ":linear",
        ":sharding",
        "//base:status",
        "//kernels:backend",
    ],
)

cc_library(
    name = "attention",
    srcs = [
        "attention.cc",
        "checkpoint_kv_scales.cc",
        "checkpoint_kv_scales.h",
        "indexer.cc",
        "indexer.h",
        "latent_attention.cc",
    ],
    hdrs = [
        "attention.h",
        "latent_attention.h",
    ],
    deps = [
        ":cost",
        ":layer",
        ":row_parallel",
        ":sharding",
        ":tensor_loader",
        "//base:status",
        "//kernels:backend",
        "//model:model_config",
    ],
)

cc_library(
    name = "delta_net",
    srcs = [
        "delta_net.cc",
        "delta_net_projections.cc",
        "delta_net_projections.h",
    ],
    hdrs = ["delta_net.h"],
    deps = [
        ":layer",
        ":row_parallel",
        ":sharding",
        ":tensor_loader",
        "//base:status",
        "//kernels:backend",
        "//model:model_config",
    ],
)

cc_library(
    name = "feed_forward",
    srcs = [
        "dense_mlp.cc",
        "experts.cc",
        "experts_beside_mlp.cc",
    ],
    hdrs = [
        "dense_mlp.h",
        "experts.h",
        "experts_beside_mlp.h",
    ],
    deps = [
        ":layer",
        ":row_parallel",
        ":sharding",
        "//base:status",
        "//kernels:backend",
        "//model:model_config",
    ],
)

cc_library(
    name = "decoder",
    srcs = [
        "checkpoint_layout.cc",
        "checkpoint_layout.h",
        "decoder.cc",
        "mtp_module.cc",
        "pooler.cc",
        "sublayers.cc",
        "vocabulary.cc",
    ],
    hdrs = [
        "decoder.h",
        "hidden_states.h",
        "mtp_module.h",
        "pooler.h",
        "sublayers.h",
        "vocabulary.h",
    ],
    deps = [
        ":adapter_slots",
        ":attention",
        ":delta_net",
        ":feed_forward",
        ":kv_cache",
        ":layer",
        ":sharding",
        ":tensor_loader",
        "//base:status",
        "//checkpoint:weights",
        "//kernels:backend",
        "//kernels:host_matrix",
        "//model:adapter_targets",
        "//model:model_config",
        "//model:sixteen_bit_type",
    ],
)

cc_test(
    name = "sharding_test",
    srcs = ["sharding_test.cc"],
    deps = [
        ":sharding",
        "//base/testing",
    ],
)

cc_binary(
    name = "load_bench",
    srcs = ["load_bench.cc"],
    deps = [
        ":decoder",
        "//base:file",
        "//model:parse_config",
        "//worker:device",
        "@prebuilt//:absl",
    ],
)
