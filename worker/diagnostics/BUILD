load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cli:__pkg__",
    "//worker:__subpackages__",
])

cc_library(
    name = "checks",
    srcs = [
        "attention_check.cc",
        "collective_check.cc",
        "compare.cc",
        "delta_net_check.cc",
        "feature_trials.cc",
        "latent_check.cc",
        "launch_check.cc",
        "lora_check.cc",
        "mlp_check.cc",
        "model_check.cc",
        "product_check.cc",
        "row_check.cc",
    ],
    hdrs = [
        "attention_check.h",
        "collective_check.h",
        "compare.h",
        "delta_net_check.h",
        "feature_trials.h",
        "latent_check.h",
        "launch_check.h",
        "lora_check.h",
        "mlp_check.h",
        "model_check.h",
        "product_check.h",
        "row_check.h",
    ],
    deps = [
        "//base:gpu_features",
        "//base:status",
        "//base:types",
        "//kernels:backend",
        "//kernels:delta_net_trial",
        "//kernels:host_matrix",
        "//kernels:latent_trial",
        "//kernels:lora_trial",
        "//kernels/cpu:collective",
        "//model:model_config",
        "//proto:rank",
        "//worker/model:attention",
        "//worker/model:decoder",
        "//worker/model:delta_net",
        "//worker/model:sharding",
        "//worker/model:tensor_loader",
        "//worker/step:kv_binding",
        "//worker/step:step_runner",
    ],
)

cc_library(
    name = "self_check",
    srcs = ["self_check.cc"],
    hdrs = ["self_check.h"],
    deps = [
        ":checks",
        "//base:gpu_features",
        "//base:status",
        "//kernels:backend",
        "//kernels/reference",
        "//proto:rank",
        "//worker/step:step_runner",
    ],
)

cc_library(
    name = "doctor_checks",
    srcs = [
        "doctor_checks.cc",
        "nccl_trial_rank.cc",
    ],
    hdrs = [
        "doctor_checks.h",
        "nccl_trial_rank.h",
    ],
    deps = [
        ":checks",
        "//base:status",
        "//base/net:local_socket",
        "//kernels:backend",
        "//kernels/cpu:limits",
        "//kernels/cuda/collective:nccl_settings",
        "//kernels/cuda/runtime:library",
        "//model:parse_config",
        "//proto:rank",
        "//worker:device",
    ],
)
