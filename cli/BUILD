load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "words",
    srcs = ["words.cc"],
    hdrs = ["words.h"],
    visibility = ["//cli:__subpackages__"],
    deps = [
        "//base:units",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    # CLI11 is large, and runs once.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":words",
        "//base:commit",
        "//base:log",
        "//base:units",
        "//base:version",
        "@prebuilt//:absl",
        "@prebuilt//:cli11",
    ],
)

cc_library(
    name = "terminal",
    srcs = ["terminal.cc"],
    hdrs = ["terminal.h"],
    visibility = ["//cli:__subpackages__"],
    deps = [
        "//base:escape",
        "//base:json",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "dead_end",
    srcs = ["dead_end.cc"],
    hdrs = ["dead_end.h"],
    deps = [
        "//coordinator/cluster:timeouts",
        "//proto:api",
    ],
)

cc_test(
    name = "dead_end_test",
    srcs = ["dead_end_test.cc"],
    deps = [
        ":dead_end",
        "//base/testing",
    ],
)

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":command",
        ":terminal",
        "//base:file",
        "//base:status",
        "//base/net:ca_bundle",
        "//base/net:rpc",
        "//coordinator/api:message_json",
        "//proto:api_grpc",
    ],
)

# A server whose workers are this command's own, and the flags that describe one.
cc_library(
    name = "serve",
    srcs = [
        "local_workers.cc",
        "serve.cc",
        "server_flags.cc",
        "spawn.cc",
        "stop_signal.cc",
    ],
    hdrs = [
        "local_workers.h",
        "serve.h",
        "server_flags.h",
        "spawn.h",
        "stop_signal.h",
    ],
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":command",
        ":dead_end",
        "//base:escape",
        "//base:file",
        "//base:gpu_features",
        "//base:host",
        "//base:limits",
        "//base:log",
        "//base:status",
        "//base:types",
        "//checkpoint:adapter",
        "//cli/launch:launch_line",
        "//coordinator",
        "//coordinator/api:access",
        "//worker:device",
    ],
)

cc_binary(
    name = "shardwell",
    srcs = [
        "cache.cc",
        "chat.cc",
        "coordinator.cc",
        "doctor.cc",
        "generate.cc",
        "main.cc",
        "nccl_trial.cc",
        "nccl_trial.h",
        "plan.cc",
        "plan_report.cc",
        "plan_report.h",
        "resize.cc",
        "resuming_stream.cc",
        "resuming_stream.h",
        "status.cc",
        "supervisor_probes.cc",
        "supervisor_probes.h",
        "worker.cc",
    ],
    # Ranks of different builds never share a group.
    linkopts = ["-Wl,--build-id"],
    visibility = ["//visibility:public"],
    deps = [
        ":client",
        ":command",
        ":serve",
        ":terminal",
        "//base:escape",
        "//base:file",
        "//base:gpu_features",
        "//base:host",
        "//base:json",
        "//base:limits",
        "//base:log",
        "//base:status",
        "//base:types",
        "//base:units",
        "//base:utf8",
        "//base/net:http_server",
        "//cache_store/format:shard",
        "//cache_store/objects:location",
        "//cache_store/objects:open_store",
        "//cache_store/upkeep",
        "//cli/batch",
        "//cli/bench",
        "//coordinator",
        "//coordinator/api:access",
        "//coordinator/api:limits",
        "//coordinator/api:responses",
        "//proto:rank",
        "//worker",
        "//worker:device",
        "//worker:rank",
        "//worker/diagnostics:doctor_checks",
        "@prebuilt//:edit",
    ],
)
