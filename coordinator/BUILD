load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//cli:__pkg__"])

cc_library(
    name = "coordinator",
    srcs = [
        "coordinator.cc",
        "deployment.cc",
        "deployment.h",
        "model_text.cc",
        "model_text.h",
        "speculation_config.cc",
        "speculation_config.h",
    ],
    hdrs = [
        "coordinator.h",
        "options.h",
    ],
    deps = [
        "//base:file",
        "//base:gpu_features",
        "//base:host",
        "//base:json",
        "//base:limits",
        "//base:status",
        "//base:units",
        "//base:version",
        "//base/net:rpc",
        "//cache_store/objects:location",
        "//checkpoint:model_files",
        "//coordinator/api:access",
        "//coordinator/api:inference_service",
        "//coordinator/api:served_model",
        "//coordinator/api/grpc:grpc_server",
        "//coordinator/api/openai:http_routes",
        "//coordinator/cluster",
        "//coordinator/cluster:cluster_server",
        "//coordinator/cluster:engine",
        "//coordinator/cluster:local_server",
        "//coordinator/cluster:timeouts",
        "//model:model_config",
        "//model:parse_config",
        "//proto:rank",
    ],
)
