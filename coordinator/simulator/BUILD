load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

cc_library(
    name = "simulator",
    srcs = [
        "conversations.cc",
        "fake_worker.cc",
        "simulator.cc",
    ],
    hdrs = [
        "conversations.h",
        "fake_worker.h",
        "simulator.h",
    ],
    deps = [
        "//base:types",
        "//base/testing:mutate",
        "//coordinator/cluster",
        "//coordinator/cluster:group",
        "//coordinator/scheduler:fake_ranks",
        "//proto:rank",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "cluster_test",
    srcs = [
        "faults_test.cc",
        "gpu_groups_test.cc",
        "scenarios_test.cc",
        "sharing_test.cc",
    ],
    deps = [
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
