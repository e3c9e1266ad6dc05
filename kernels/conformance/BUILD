load("//kernels/cuda/runtime/emulator:emulator.bzl", "EMULATOR", "EMULATOR_ENV")
load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//kernels:users"])

cc_library(
    name = "runners",
    testonly = True,
    srcs = ["products.cc"],
    hdrs = [
        "attention_runner.h",
        "products.h",
    ],
    deps = ["//kernels:testing"],
)

cc_test(
    name = "conformance_test",
    timeout = "long",
    srcs = [
        "attention_test.cc",
        "conformance.cc",
        "conformance.h",
        "delta_net_test.cc",
        "dense_test.cc",
        "experts_test.cc",
        "gated_test.cc",
        "latent_test.cc",
        "lora_test.cc",
        "quantized_test.cc",
        "sampling_test.cc",
        "streams_test.cc",
    ],
    data = [EMULATOR],
    env = EMULATOR_ENV,
    deps = [
        ":runners",
        "//base:file",
        "//base:gpu_features",
        "//kernels:delta_net_trial",
        "//kernels:latent_trial",
        "//kernels:lora_trial",
        "//kernels:testing",
        "//kernels/cpu",
        "//kernels/cuda",
        "//kernels/cuda/runtime:library",
        "//kernels/reference",
        "@prebuilt//:gtest_main",
        "@prebuilt//:highway",
    ],
)
