load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//checkpoint:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "int8",
    srcs = ["int8.cc"],
    hdrs = ["int8.h"],
    # At -O2, GCC leaves loops of unknown length scalar.
    copts = ["-O3"],
    deps = ["//base:types"],
)

cc_test(
    name = "int8_test",
    srcs = ["int8_test.cc"],
    deps = [
        ":int8",
        "//base/testing",
    ],
)

cc_library(
    name = "read_rows",
    srcs = ["read_rows.cc"],
    hdrs = ["read_rows.h"],
    deps = [
        ":int8",
        "//base:status",
        "//base:types",
        "//checkpoint:weights",
        "//model:layer_types",
    ],
)
