load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_test(
    name = "in_process_test",
    srcs = [
        "failover_test.cc",
        "faulty_coordinator_test.cc",
        "in_process.cc",
        "in_process.h",
        "local_transport_test.cc",
    ],
    deps = [
        "//base:mutate",
        "//base:testing",
        "//coordinator/api:inference_service",
        "//coordinator/cluster:engine",
        "//coordinator/cluster:local_server",
        "//worker",
    ],
)

cc_library(
    name = "tsan_support",
    srcs = ["tsan_support.cc"],
    visibility = ["//visibility:public"],
    deps = ["@prebuilt//:absl"],
    alwayslink = True,
)
