load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cache_store:__subpackages__",
    "//cli:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "location",
    srcs = ["location.cc"],
    hdrs = ["location.h"],
    visibility = [
        "//cache_store:__subpackages__",
        "//cli:__subpackages__",
        "//coordinator:__pkg__",
    ],
    deps = ["//base:status"],
)

cc_library(
    name = "object_store",
    srcs = ["object_store.cc"],
    hdrs = ["object_store.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "open_store",
    srcs = [
        "aws_settings.cc",
        "aws_settings.h",
        "aws_xml.cc",
        "aws_xml.h",
        "directory_store.cc",
        "directory_store.h",
        "open_store.cc",
        "s3_store.cc",
        "s3_store.h",
    ],
    hdrs = ["open_store.h"],
    deps = [
        ":location",
        ":object_store",
        "//base:file",
        "//base:host",
        "//base:json",
        "//base:status",
        "//base:utf8",
        "//base/net:curl",
        "//base/net:url",
        "//cache_store/format:block_key",
    ],
)
