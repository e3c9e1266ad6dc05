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
    name = "s3_store",
    srcs = [
        "aws_credentials.cc",
        "aws_credentials.h",
        "aws_http.cc",
        "aws_http.h",
        "aws_profile.cc",
        "aws_profile.h",
        "aws_sdk.cc",
        "aws_sdk.h",
        "s3_store.cc",
    ],
    hdrs = ["s3_store.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":location",
        ":object_store",
        "//base:file",
        "//base:status",
        "//base:utf8",
        "//base/net:ca_bundle",
        "//base/net:curl",
        "@prebuilt//:aws_s3",
    ],
)

cc_library(
    name = "open_store",
    srcs = [
        "directory_store.cc",
        "directory_store.h",
        "open_store.cc",
    ],
    hdrs = ["open_store.h"],
    deps = [
        ":location",
        ":object_store",
        ":s3_store",
        "//base:file",
        "//base:host",
        "//base:status",
        "//cache_store/format:block_key",
    ],
)
