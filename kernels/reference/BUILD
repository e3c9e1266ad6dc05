load("//third_party/precompiled:cc.bzl", "cc_library")

cc_library(
    name = "reference",
    srcs = [
        "reference_attention.cc",
        "reference_attention.h",
        "reference_backend.cc",
        "reference_delta_net.cc",
        "reference_delta_net.h",
        "reference_latent_attention.cc",
        "reference_latent_attention.h",
        "reference_lora.cc",
        "reference_lora.h",
        "reference_math.h",
        "reference_sampler.cc",
        "reference_sampler.h",
    ],
    hdrs = ["reference_backend.h"],
    visibility = ["//kernels:users"],
    deps = [
        "//base:status",
        "//kernels:backend",
        "//kernels:host_backend",
        "//kernels:kv_scales",
        "//kernels:sampling",
        "//kernels:views",
    ],
)
