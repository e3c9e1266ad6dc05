load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = ["//coordinator:__subpackages__"])

cc_library(
    name = "tracer",
    srcs = [
        "trace_settings.cc",
        "tracer.cc",
    ],
    hdrs = [
        "trace_context.h",
        "trace_settings.h",
        "tracer.h",
    ],
    deps = [
        "//base:file",
        "//base:status",
        "//base:version",
        "//base/net:ca_bundle",
        "//base/net:url",
        "@prebuilt//:opentelemetry",
    ],
)
