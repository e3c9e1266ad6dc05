load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "timeouts",
    hdrs = ["timeouts.h"],
    visibility = [
        "//cli:__pkg__",
        "//coordinator:__subpackages__",
    ],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "mask_job",
    hdrs = ["mask_job.h"],
    deps = [
        "//coordinator/scheduler:sequence",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "mask_threads",
    srcs = ["mask_threads.cc"],
    hdrs = ["mask_threads.h"],
    deps = [
        ":mask_job",
        "//base:task_queue",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "mask_threads_test",
    srcs = ["mask_threads_test.cc"],
    deps = [
        ":mask_threads",
        "//base/testing",
        "//base/testing:wait",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "group",
    srcs = [
        "adapter_transfers.cc",
        "block_directory.cc",
        "epoch.cc",
        "feature_switches.cc",
        "group.cc",
        "group_features.cc",
        "group_size.cc",
        "mask_maker.cc",
        "member.cc",
    ],
    hdrs = [
        "adapter_transfers.h",
        "block_directory.h",
        "epoch.h",
        "feature_switches.h",
        "group.h",
        "mask_maker.h",
        "member.h",
        "options.h",
        "rank_pools.h",
    ],
    deps = [
        ":mask_job",
        ":timeouts",
        "//base:escape",
        "//base:gpu_features",
        "//base:host",
        "//base:limits",
        "//base:nccl_advice",
        "//base:rank_timing",
        "//base:status",
        "//base:types",
        "//base:utf8",
        "//cache_store/format:block_key",
        "//coordinator/scheduler",
        "//coordinator/scheduler:pool_options",
        "//coordinator/scheduler:sequence",
        "//proto:api",
        "//proto:rank",
        "//proto:step",
    ],
)

cc_library(
    name = "cluster",
    srcs = [
        "autoscaler.cc",
        "cluster.cc",
        "cluster_sizes.cc",
        "cluster_stop.cc",
        "cluster_weights.cc",
        "describe.cc",
        "dispatcher.cc",
        "dispatcher_hand_off.cc",
        "dispatcher_route.cc",
        "elasticity.cc",
        "lineup.cc",
        "memory_forecast.cc",
        "placed_id.h",
        "placement.cc",
        "placement.h",
        "reloader.cc",
        "resizer.cc",
        "roster.cc",
        "routing.cc",
        "routing.h",
        "weight_check.cc",
    ],
    hdrs = [
        "autoscaler.h",
        "cluster.h",
        "cluster_parts.h",
        "describe.h",
        "dispatcher.h",
        "elasticity.h",
        "lineup.h",
        "memory_forecast.h",
        "reloader.h",
        "resizer.h",
        "roster.h",
        "weight_check.h",
    ],
    deps = [
        ":group",
        "//base:host",
        "//base:limits",
        "//base:rank_timing",
        "//base:status",
        "//base:types",
        "//base:units",
        "//coordinator/scheduler:sequence",
        "//model:pool_pages",
        "//proto:api",
    ],
)

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        ":cluster",
        ":group",
        ":mask_threads",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "local_server",
    srcs = ["local_server.cc"],
    hdrs = ["local_server.h"],
    deps = [
        ":engine",
        "//base/net:local_socket",
    ],
)

cc_library(
    name = "cluster_server",
    srcs = ["cluster_server.cc"],
    hdrs = ["cluster_server.h"],
    deps = [
        ":engine",
        "//base:status",
        "//base:task_queue",
        "//base/net:rpc",
        "//proto:rank_grpc",
    ],
)
