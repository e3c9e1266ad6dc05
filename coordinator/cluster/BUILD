load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "group",
    srcs = [
        "group.cc",
        "group_status.cc",
    ],
    hdrs = ["group.h"],
    deps = [
        "//base:host",
        "//coordinator/scheduler",
        "//proto:api",
        "//proto:rank",
    ],
)

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        ":group",
        "//base:task_queue",
    ],
)

cc_library(
    name = "cluster_server",
    srcs = ["cluster_server.cc"],
    hdrs = ["cluster_server.h"],
    deps = [
        ":engine",
        "//base:rpc",
        "//proto:rank_grpc",
    ],
)
