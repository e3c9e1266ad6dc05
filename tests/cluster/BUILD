load("//third_party/precompiled:cc.bzl", "cc_test")

cc_test(
    name = "in_process_test",
    srcs = [
        "failover_test.cc",
        "faulty_coordinator_test.cc",
        "footprint_test.cc",
        "in_process.cc",
        "in_process.h",
        "local_transport_test.cc",
        "slow_masks_test.cc",
    ],
    deps = [
        "//base:task_queue",
        "//base:types",
        "//base/testing",
        "//base/testing:mutate",
        "//base/testing:wait",
        "//coordinator/api:inference_service",
        "//coordinator/cluster:engine",
        "//coordinator/cluster:local_server",
        "//worker",
        "//worker:rank",
        "@prebuilt//:absl",
    ],
)
