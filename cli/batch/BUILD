load("//third_party/precompiled:cc.bzl", "cc_library")

cc_library(
    name = "files",
    srcs = [
        "input.cc",
        "lines.cc",
        "output.cc",
    ],
    hdrs = [
        "input.h",
        "lines.h",
        "output.h",
    ],
    deps = [
        "//base:file",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//base:units",
        "//base/net:limits",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "sender",
    srcs = [
        "http_pool.cc",
        "progress.cc",
        "sender.cc",
    ],
    hdrs = [
        "http_pool.h",
        "progress.h",
        "sender.h",
    ],
    deps = [
        ":files",
        "//base:json",
        "//base:log",
        "//base:status",
        "//base:units",
        "//base/net:curl",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "batch",
    srcs = ["command.cc"],
    visibility = ["//cli:__pkg__"],
    deps = [
        ":sender",
        "//base:file",
        "//base:host",
        "//base:log",
        "//base:status",
        "//cli:command",
        "//cli:serve",
        "//cli/launch:launch_line",
    ],
)
