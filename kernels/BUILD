load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [":users"])

package_group(
    name = "users",
    packages = [
        "//kernels/...",
        "//worker/...",
    ],
)

cc_library(
    name = "views",
    hdrs = [
        "buffer.h",
        "shares.h",
        "views.h",
    ],
    deps = ["//base:types"],
)

cc_library(
    name = "delta_net_layout",
    hdrs = ["delta_net_layout.h"],
    deps = [
        ":views",
        "//base:types",
        "//model:layer_types",
    ],
)

cc_library(
    name = "latent_layout",
    hdrs = ["latent_layout.h"],
    deps = ["//base:types"],
)

cc_library(
    name = "lora_tiles",
    srcs = ["lora_tiles.cc"],
    hdrs = ["lora_tiles.h"],
)

cc_library(
    name = "sampling",
    srcs = ["sampling.cc"],
    hdrs = ["sampling.h"],
    deps = ["//base:types"],
)

cc_library(
    name = "backend",
    srcs = ["backend.cc"],
    hdrs = [
        "accelerator.h",
        "attention.h",
        "backend.h",
        "collective.h",
        "delta_net.h",
        "flat_pool.h",
        "kv_pool.h",
        "latent_attention.h",
        "lora.h",
        "stream_mixing.h",
    ],
    deps = [
        ":delta_net_layout",
        ":latent_layout",
        ":lora_tiles",
        ":sampling",
        ":views",
        "//base:gpu_features",
        "//base:status",
        "//base:types",
        "//model:layer_types",
    ],
)

cc_library(
    name = "kv_scales",
    hdrs = ["kv_scales.h"],
    deps = [":backend"],
)

cc_library(
    name = "host_backend",
    srcs = [
        "host_backend.cc",
        "host_latent_attention.cc",
        "host_routing.cc",
        "host_routing.h",
        "host_stream_mixing.cc",
        "host_stream_mixing.h",
    ],
    hdrs = [
        "host_backend.h",
        "host_latent_attention.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        ":backend",
        ":views",
        "//base:status",
        "//model:layer_types",
    ],
)

cc_library(
    name = "host_matrix",
    srcs = ["host_matrix.cc"],
    hdrs = ["host_matrix.h"],
    deps = [
        ":backend",
        "//base:status",
    ],
)

cc_library(
    name = "delta_net_trial",
    srcs = ["delta_net_trial.cc"],
    hdrs = ["delta_net_trial.h"],
    deps = [
        ":backend",
        ":host_matrix",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "latent_trial",
    srcs = ["latent_trial.cc"],
    hdrs = ["latent_trial.h"],
    deps = [
        ":backend",
        ":host_matrix",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "lora_trial",
    srcs = ["lora_trial.cc"],
    hdrs = ["lora_trial.h"],
    deps = [
        ":backend",
        ":host_matrix",
        "//base:status",
        "//base:types",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    deps = [
        ":backend",
        ":host_matrix",
        "//base:types",
        "//base/testing",
    ],
)
