load("@rules_cc//cc:defs.bzl", "cc_library")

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
        "//base:limits",
        "//base:rpc",
        "//base:units",
        "//base:version",
        "//cache_store:location",
        "//checkpoint:model_config",
        "//checkpoint:model_files",
        "//coordinator/api:grpc_server",
        "//coordinator/api:http_routes",
        "//coordinator/cluster",
        "//coordinator/cluster:cluster_server",
        "//coordinator/cluster:local_server",
        "//coordinator/cluster:timeouts",
    ],
)
