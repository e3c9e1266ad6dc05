load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [":users"])

package_group(
    name = "users",
    packages = [
        "-//proto/...",
        "//...",
    ],
)

# Those that may have gRPC and its messages.
package_group(
    name = "networked",
    packages = [
        "//cli/...",
        "//coordinator/...",
        "//tests/...",
        "//worker/...",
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
        "cache_layout.h",
        "dtype.h",
        "layer_class.h",
        "mix.h",
        "mlp.h",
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
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "sha256",
    srcs = [
        "sha256.cc",
        "sha256_each.cc",
    ],
    hdrs = [
        "sha256.h",
        "sha256_each.h",
    ],
    deps = [
        "@prebuilt//:absl",
        "@prebuilt//:crypto",
    ],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = [":status"],
)

cc_library(
    name = "authorities",
    srcs = ["authorities.cc"],
    hdrs = ["authorities.h"],
    deps = [":file"],
)

cc_library(
    name = "curl",
    srcs = ["curl.cc"],
    hdrs = ["curl.h"],
    deps = [
        ":authorities",
        ":status",
        "@prebuilt//:curl",
    ],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":file",
        ":status",
        "@prebuilt//:json",
    ],
)

cc_library(
    name = "garble",
    testonly = True,
    hdrs = ["garble.h"],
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
    name = "log",
    srcs = ["log.cc"],
    hdrs = ["log.h"],
    deps = [":json"],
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

cc_library(
    name = "rpc",
    srcs = [
        "rpc.cc",
        "tls.cc",
        "trust.cc",
    ],
    hdrs = [
        "rpc.h",
        "tls.h",
        "trust.h",
    ],
    visibility = [":networked"],
    deps = [
        ":file",
        ":host",
        ":sha256",
        ":status",
        "@prebuilt//:grpc",
    ],
)

cc_library(
    name = "local_socket",
    srcs = ["local_socket.cc"],
    hdrs = ["local_socket.h"],
    visibility = [":networked"],
    deps = [
        ":file",
        ":host",
        ":task_queue",
        "@prebuilt//:protobuf",
    ],
)

cc_library(
    name = "mutate",
    testonly = True,
    srcs = ["mutate.cc"],
    hdrs = ["mutate.h"],
    visibility = [":networked"],
    deps = ["@prebuilt//:protobuf"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        "@prebuilt//:absl",
        "@prebuilt//:gtest_main",
    ],
)

cc_test(
    name = "base_test",
    srcs = ["base_test.cc"],
    deps = [
        ":file",
        ":json",
        ":sha256",
        ":testing",
        ":types",
        ":units",
    ],
)
