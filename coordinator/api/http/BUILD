load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//coordinator:__subpackages__"])

# What the writers of all the HTTP APIs build on.
cc_library(
    name = "answer_writer",
    srcs = [
        "answer_blocks.cc",
        "http_error.cc",
        "lazy_json.cc",
    ],
    hdrs = [
        "answer_blocks.h",
        "answer_writer.h",
        "http_error.h",
        "lazy_json.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//base:utf8",
        "//coordinator/api:responses",
        "//proto:api",
    ],
)

cc_library(
    name = "http_routes",
    srcs = [
        "admin_handlers.cc",
        "admin_handlers.h",
        "http_handlers.cc",
        "http_handlers.h",
        "http_responder.cc",
        "http_responder.h",
        "http_routes.cc",
        "status_page.cc",
        "status_page.h",
    ],
    hdrs = [
        "http_routes.h",
    ],
    deps = [
        ":answer_writer",
        "//base:host",
        "//base:json",
        "//base:status",
        "//base/net:http_server",
        "//base/net:url",
        "//coordinator/api:access",
        "//coordinator/api:admin_service",
        "//coordinator/api:inference_service",
        "//coordinator/api:limits",
        "//coordinator/api:message_json",
        "//coordinator/api/anthropic",
        "//coordinator/api/http/page",
        "//coordinator/api/openai",
    ],
)

cc_test(
    name = "answer_writer_test",
    srcs = [
        "answer_writer_test.cc",
    ],
    deps = [
        ":answer_writer",
        "//base/testing",
    ],
)
