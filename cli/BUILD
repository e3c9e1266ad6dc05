load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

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
        "//base:commit",
        "//base:units",
        "//base:version",
        "@prebuilt//:cli11",
    ],
)

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":command",
        "//base:authorities",
        "//base:file",
        "//base:json",
        "//base:rpc",
        "//proto:api_grpc",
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
        "local_workers.cc",
        "local_workers.h",
        "main.cc",
        "nccl_trial.cc",
        "nccl_trial.h",
        "resuming_stream.cc",
        "resuming_stream.h",
        "serve.cc",
        "server_flags.cc",
        "server_flags.h",
        "spawn.cc",
        "spawn.h",
        "status.cc",
        "stop_signal.cc",
        "stop_signal.h",
        "supervisor_probes.cc",
        "supervisor_probes.h",
        "vllm_flags.cc",
        "vllm_flags.h",
        "worker.cc",
    ],
    # Ranks of different builds never share a group.
    linkopts = ["-Wl,--build-id"],
    visibility = ["//visibility:public"],
    deps = [
        ":client",
        ":command",
        "//base:json",
        "//base:limits",
        "//base:log",
        "//base:rpc",
        "//cache_store:location",
        "//cache_store:open_store",
        "//cache_store:upkeep",
        "//cli/bench",
        "//coordinator",
        "//coordinator/api:http_server",
        "//coordinator/api:inference_service",
        "//proto:api_grpc",
        "//text:utf8",
        "//worker",
        "//worker:device",
        "//worker/diagnostics:doctor_checks",
        "@prebuilt//:edit",
    ],
)
