load("//third_party/precompiled:cc.bzl", "cc_library")

cc_library(
    name = "yaml_file",
    srcs = ["yaml_file.cc"],
    hdrs = ["yaml_file.h"],
    deps = [
        "//base:file",
        "//base:json",
        "//base:status",
        "//base:utf8",
        "//cli:words",
        "@prebuilt//:yaml",
    ],
)

cc_library(
    name = "launch_line",
    srcs = [
        "flag_names.cc",
        "flag_names.h",
        "launch_line.cc",
        "settings.cc",
        "settings.h",
        "vllm_flags.cc",
        "vllm_flags.h",
    ],
    hdrs = ["launch_line.h"],
    visibility = ["//cli:__pkg__"],
    deps = [
        ":yaml_file",
        "//base:json",
        "//base:status",
        "//cli:command",
        "//cli:words",
    ],
)
