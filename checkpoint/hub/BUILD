load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//checkpoint:__pkg__",
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "hub",
    srcs = [
        "cache.cc",
        "download.cc",
        "download.h",
        "http_client.cc",
        "hub.cc",
        "options.cc",
        "retry.cc",
        "retry.h",
    ],
    hdrs = [
        "cache.h",
        "http_client.h",
        "hub.h",
        "options.h",
    ],
    deps = [
        "//base:file",
        "//base:json",
        "//base:log",
        "//base:sha256",
        "//base:status",
        "//base/net:curl",
        "//base/net:url",
    ],
)
