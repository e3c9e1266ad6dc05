load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

cc_library(
    name = "simulator",
    srcs = [
        "conversations.cc",
        "fake_host_tiers.cc",
        "fake_worker.cc",
        "fake_worker_tiers.cc",
        "fake_worker_weights.cc",
        "simulator.cc",
    ],
    hdrs = [
        "conversations.h",
        "fake_host_tiers.h",
        "fake_worker.h",
        "simulator.h",
    ],
    deps = [
        "//base:status",
        "//base:types",
        "//base/testing:mutate",
        "//cache_store/format:block_key",
        "//coordinator/cluster",
        "//coordinator/cluster:group",
        "//coordinator/scheduler:fake_ranks",
        "//model:pool_pages",
        "//proto:rank",
        "@prebuilt//:absl",
    ],
)

# This is a library so that it is optimised, which a test's own files are not.
cc_library(
    name = "random_run",
    srcs = [
        "random_run.cc",
        "size_monitor.cc",
        "trainer.cc",
    ],
    hdrs = [
        "random_run.h",
        "size_monitor.h",
        "trainer.h",
    ],
    deps = [
        ":simulator",
        "//base:types",
        "//base/testing",
        "//proto:api",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "cluster_test",
    srcs = [
        "cluster_fixture.h",
        "faults_test.cc",
        "fleet_test.cc",
        "gpu_groups_test.cc",
        "resize_test.cc",
        "scenarios_test.cc",
        "sharing_test.cc",
        "shrink_test.cc",
        "training_test.cc",
    ],
    deps = [
        ":random_run",
        ":simulator",
        "//base:types",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)

cc_binary(
    name = "cluster_bench",
    srcs = ["cluster_bench.cc"],
    deps = [
        ":simulator",
        "@prebuilt//:absl",
    ],
)
