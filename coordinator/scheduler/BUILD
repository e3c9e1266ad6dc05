load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "page_group",
    srcs = ["page_group.cc"],
    hdrs = ["page_group.h"],
    deps = [
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "radix_cache",
    srcs = [
        "radix_cache.cc",
        "window_cache.cc",
    ],
    hdrs = [
        "radix_cache.h",
        "window_cache.h",
    ],
    deps = [
        ":page_group",
        "//base:types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "sequence",
    hdrs = ["sequence.h"],
    deps = [
        "//base:types",
        "//proto:step",
    ],
)

cc_library(
    name = "scheduler",
    srcs = [
        "admit.cc",
        "schedule.cc",
        "scheduler.cc",
        "search.cc",
        "store_traffic.cc",
    ],
    hdrs = [
        "block_claims.h",
        "scheduler.h",
        "store_traffic.h",
    ],
    deps = [
        ":page_group",
        ":radix_cache",
        ":sequence",
        "//base:status",
        "//cache_store/format:block_key",
        "//proto:step",
    ],
)

cc_library(
    name = "fake_ranks",
    testonly = True,
    srcs = ["fake_ranks.cc"],
    hdrs = ["fake_ranks.h"],
    deps = [
        ":sequence",
        "//base:types",
        "//proto:step",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "scheduler_test",
    srcs = [
        "page_group_test.cc",
        "scheduler_test.cc",
        "simulation_test.cc",
    ],
    deps = [
        ":fake_ranks",
        ":page_group",
        ":radix_cache",
        ":scheduler",
        "//base:types",
        "//base/testing",
        "@prebuilt//:absl",
    ],
)
