load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "ca_bundle",
    srcs = ["ca_bundle.cc"],
    hdrs = ["ca_bundle.h"],
    visibility = ["//base:users"],
    deps = ["//base:file"],
)

cc_library(
    name = "curl",
    srcs = ["curl.cc"],
    hdrs = ["curl.h"],
    visibility = ["//base:users"],
    deps = [
        ":ca_bundle",
        "//base:status",
        "@prebuilt//:curl",
    ],
)

cc_library(
    name = "limits",
    hdrs = ["limits.h"],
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
    deps = [
        "//base:file",
        "//base:host",
        "//base:sha256",
        "//base:status",
        "@prebuilt//:grpc",
    ],
)

cc_library(
    name = "local_socket",
    srcs = ["local_socket.cc"],
    hdrs = ["local_socket.h"],
    deps = [
        "//base:file",
        "//base:host",
        "//base:task_queue",
        "@prebuilt//:absl",
        "@prebuilt//:protobuf",
    ],
)

cc_library(
    name = "http_server",
    srcs = [
        "http_connection.cc",
        "http_connection.h",
        "http_request_reader.cc",
        "http_request_reader.h",
        "http_server.cc",
    ],
    hdrs = ["http_server.h"],
    deps = [
        ":limits",
        ":rpc",
        "//base:host",
        "//base:memory_budget",
        "//base:status",
        "@prebuilt//:boost",
        "@prebuilt//:ssl",
    ],
)

cc_library(
    name = "url",
    srcs = ["url.cc"],
    hdrs = ["url.h"],
    visibility = ["//base:users"],
    deps = [
        "@prebuilt//:absl",
        "@prebuilt//:url",
    ],
)

cc_test(
    name = "url_test",
    srcs = ["url_test.cc"],
    deps = [
        ":url",
        "//base/testing",
    ],
)

cc_test(
    name = "http_server_test",
    srcs = ["http_server_test.cc"],
    deps = [
        ":http_server",
        "//base:file",
        "//base/testing",
    ],
)

cc_library(
    name = "send_queues",
    srcs = ["send_queues.cc"],
    hdrs = ["send_queues.h"],
    deps = ["@prebuilt//:absl"],
)
