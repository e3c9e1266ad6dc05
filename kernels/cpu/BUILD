load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//kernels:users"])

# Each vector kernel is compiled for these instruction sets, and one is chosen at run time.
_TARGETS = ["HWY_DISABLED_TARGETS='~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128)'"]

# Integer sums are exact, so VNNI changes no bits.
_INTEGER_TARGETS = [_TARGETS[0].replace("HWY_AVX3|", "HWY_AVX3_DL|HWY_AVX3|")]

cc_library(
    name = "spin",
    hdrs = ["spin.h"],
    visibility = ["//worker/collective:__pkg__"],
    deps = ["@prebuilt//:highway"],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.cc"],
    hdrs = ["thread_pool.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":spin",
        "@prebuilt//:absl",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "simd",
    srcs = [
        "attention_tile.cc",
        "delta_net.cc",
        "latent_tile.cc",
        "lora_tile.cc",
        "matmul.cc",
        "packed_matrix.cc",
        "paged_kv.cc",
        "row_ops.cc",
    ],
    hdrs = [
        "attention_tile.h",
        "cache_line.h",
        "delta_net.h",
        "latent_tile.h",
        "lora_tile.h",
        "matmul.h",
        "packed_matrix.h",
        "paged_kv.h",
        "rounded_matmul.h",
        "row_ops.h",
    ],
    local_defines = _TARGETS,
    textual_hdrs = [
        "attention_split-inl.h",
        "fp8-inl.h",
        "matmul-inl.h",
        "matmul_tile-inl.h",
        "simd-inl.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":thread_pool",
        "//base:status",
        "//base:types",
        "//kernels:backend",
        "//kernels:kv_scales",
        "//kernels:latent_layout",
        "//kernels:views",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "integer_matmul",
    srcs = ["integer_matmul.cc"],
    # With this pass, GCC keeps two copies of each integer sum, and runs out of registers.
    copts = ["-fno-tree-pre"],
    local_defines = _INTEGER_TARGETS,
    visibility = ["//visibility:private"],
    deps = [
        ":simd",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "byte_matmul",
    srcs = ["byte_matmul.cc"],
    local_defines = _INTEGER_TARGETS,
    visibility = ["//visibility:private"],
    deps = [
        ":simd",
        "@prebuilt//:absl",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "bf16",
    srcs = [
        "bf16_attention.cc",
        "bf16_matmul.cc",
    ],
    local_defines = [_TARGETS[0].replace("HWY_AVX3|HWY_AVX2", "HWY_AVX3_ZEN4")],
    visibility = ["//visibility:private"],
    deps = [
        ":simd",
        "@prebuilt//:absl",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "limits",
    srcs = ["limits.cc"],
    hdrs = ["limits.h"],
    local_defines = [_INTEGER_TARGETS[0].replace("HWY_AVX3|", "HWY_AVX3_ZEN4|HWY_AVX3|")],
    deps = [
        ":simd",
        ":thread_pool",
        "//base:status",
        "//kernels:host_backend",
        "@prebuilt//:highway",
    ],
)

cc_library(
    name = "cpu",
    srcs = [
        "attention.cc",
        "attention.h",
        "cpu_backend.cc",
        "for_each_row.h",
        "latent_attention.cc",
        "latent_attention.h",
        "lora.cc",
        "lora.h",
        "sampler.cc",
        "sampler.h",
    ],
    hdrs = ["cpu_backend.h"],
    deps = [
        ":bf16",
        ":byte_matmul",
        ":integer_matmul",
        ":simd",
        ":thread_pool",
        "//base:status",
        "//kernels:backend",
        "//kernels:host_backend",
        "//kernels:sampling",
        "//kernels:views",
    ],
)

cc_library(
    name = "collective",
    srcs = [
        "host_collective.cc",
        "shared_memory_exchange.cc",
    ],
    hdrs = [
        "host_collective.h",
        "shared_memory_exchange.h",
    ],
    deps = [
        ":simd",
        ":thread_pool",
        "//base:file",
        "//base:host",
        "//base:status",
        "//kernels:backend",
    ],
)

cc_test(
    name = "concurrency_test",
    srcs = ["concurrency_test.cc"],
    deps = [
        ":collective",
        ":thread_pool",
        "//base:file",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)
