load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//base:users"])

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        "@prebuilt//:absl",
        "@prebuilt//:gtest_main",
    ],
)

cc_library(
    name = "wait",
    testonly = True,
    hdrs = ["wait.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "garble",
    testonly = True,
    hdrs = ["garble.h"],
)

cc_library(
    name = "mutate",
    testonly = True,
    srcs = ["mutate.cc"],
    hdrs = ["mutate.h"],
    visibility = [
        "//coordinator:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["@prebuilt//:protobuf"],
)

cc_library(
    name = "tsan_support",
    srcs = ["tsan_support.cc"],
    visibility = ["//visibility:public"],
    deps = ["@prebuilt//:absl"],
    alwayslink = True,
)
