load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [":users"])

package_group(
    name = "users",
    packages = [
        "-//proto/...",
        "//...",
    ],
)

cc_library(
    name = "status",
    hdrs = ["status.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "types",
    srcs = ["dtype.cc"],
    hdrs = [
        "dtype.h",
        "fp8.h",
        "mix.h",
        "types.h",
    ],
    deps = ["@prebuilt//:highway"],
)

cc_library(
    name = "gpu_features",
    srcs = ["gpu_features.cc"],
    hdrs = ["gpu_features.h"],
    deps = [":status"],
)

cc_library(
    name = "limits",
    hdrs = ["limits.h"],
)

cc_library(
    name = "nccl_advice",
    hdrs = ["nccl_advice.h"],
)

cc_library(
    name = "rank_timing",
    hdrs = ["rank_timing.h"],
    deps = [
        ":types",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@prebuilt//:absl",
        "@prebuilt//:crypto",
    ],
)

cc_library(
    name = "sha256_each",
    srcs = ["sha256_each.cc"],
    hdrs = ["sha256_each.h"],
    deps = [":sha256"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [":status"],
)

cc_library(
    name = "utf8",
    srcs = ["utf8.cc"],
    hdrs = ["utf8.h"],
    deps = ["@prebuilt//:utf8proc"],
)

cc_library(
    name = "json",
    srcs = [
        "json.cc",
        "json_parse.cc",
    ],
    hdrs = [
        "json.h",
        "json_fwd.h",
    ],
    deps = [
        ":file",
        ":status",
        ":utf8",
        "@prebuilt//:json",
    ],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

# Whatever depends on this is linked and tested again after every commit.
cc_library(
    name = "commit",
    srcs = ["@commit//:commit.cc"],
    hdrs = ["commit.h"],
    visibility = ["//cli:__pkg__"],
)

cc_library(
    name = "escape",
    srcs = ["escape.cc"],
    hdrs = ["escape.h"],
    deps = [
        ":utf8",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "log",
    srcs = [
        "log.cc",
        "log_writer.cc",
        "log_writer.h",
    ],
    hdrs = ["log.h"],
    deps = [
        ":escape",
        ":file",
        ":json",
        ":utf8",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "log_test",
    srcs = ["log_test.cc"],
    deps = [
        ":escape",
        ":file",
        ":json",
        ":log",
        "//base/testing",
    ],
)

cc_library(
    name = "task_queue",
    srcs = ["task_queue.cc"],
    hdrs = ["task_queue.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "units",
    srcs = ["units.cc"],
    hdrs = ["units.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "host",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
    deps = ["@prebuilt//:absl"],
)

cc_test(
    name = "base_test",
    srcs = ["base_test.cc"],
    deps = [
        ":file",
        ":json",
        ":sha256",
        ":sha256_each",
        ":status",
        ":types",
        ":units",
        "//base/testing",
    ],
)

cc_library(
    name = "memory_budget",
    srcs = ["memory_budget.cc"],
    hdrs = ["memory_budget.h"],
    deps = [
        ":units",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "memory_budget_test",
    srcs = ["memory_budget_test.cc"],
    deps = [
        ":memory_budget",
        "//base/testing",
    ],
)
