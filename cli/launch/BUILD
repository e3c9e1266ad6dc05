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
        "launch_line.cc",
        "settings.cc",
        "vllm_flags.cc",
    ],
    hdrs = [
        "flag_names.h",
        "launch_line.h",
        "settings.h",
        "vllm_flags.h",
    ],
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":yaml_file",
        "//base:json",
        "//base:status",
        "//cli:command",
        "//cli:words",
    ],
)
