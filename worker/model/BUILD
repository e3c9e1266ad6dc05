load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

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
        "//model:model_config",
    ],
)

cc_library(
    name = "decoder",
    srcs = [
        "decoder.cc",
        "layers.cc",
        "model_weights.cc",
        "tensor_loader.cc",
    ],
    hdrs = [
        "decoder.h",
        "layers.h",
        "model_weights.h",
        "tensor_loader.h",
    ],
    deps = [
        ":sharding",
        "//base:status",
        "//checkpoint:weights",
        "//checkpoint/quantization:int8",
        "//kernels:backend",
        "//model:model_config",
    ],
)

cc_binary(
    name = "load_bench",
    srcs = ["load_bench.cc"],
    deps = [
        ":decoder",
        "//base:file",
        "//worker:device",
        "@prebuilt//:absl",
    ],
)
