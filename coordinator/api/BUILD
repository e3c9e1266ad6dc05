load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "limits",
    hdrs = ["limits.h"],
    deps = [
        "//base:limits",
    ],
)

cc_library(
    name = "served_model",
    hdrs = [
        "pooler_config.h",
        "served_model.h",
    ],
    deps = [
        "//model:generation_config",
        "//proto:api",
        "//proto:step",
        "//text/answer:answer_parser",
        "//text/chat:chat_template",
        "//text/tokenizer",
        "@prebuilt//:absl",
    ],
)

cc_library(
    name = "until_stopped",
    hdrs = ["until_stopped.h"],
    deps = ["@prebuilt//:absl"],
)

cc_library(
    name = "adapter_registry",
    srcs = ["adapter_registry.cc"],
    hdrs = ["adapter_registry.h"],
    deps = [
        ":limits",
        ":until_stopped",
        "//base:status",
        "//base:units",
        "//base:utf8",
        "//checkpoint:adapter",
        "//proto:api",
    ],
)

cc_library(
    name = "inference_service",
    srcs = [
        "chat.cc",
        "chat.h",
        "checks.h",
        "generation.cc",
        "generation.h",
        "inference_service.cc",
        "pooling_request.cc",
        "pooling_request.h",
        "reasoning_budget.cc",
        "reasoning_budget.h",
        "request.cc",
        "request_log.cc",
        "request_memory.cc",
        "request_trace.cc",
        "request_trace.h",
        "response_builder.cc",
        "restricted_masks.cc",
        "restricted_masks.h",
        "token_rules.cc",
        "token_rules.h",
        "tokenize.cc",
        "truncation.cc",
        "truncation.h",
    ],
    hdrs = [
        "generate_call.h",
        "inference_service.h",
        "prepared_request.h",
        "request.h",
        "request_log.h",
        "request_memory.h",
        "response_builder.h",
        "tokenize.h",
    ],
    deps = [
        ":adapter_registry",
        ":limits",
        ":metrics",
        ":responses",
        ":served_model",
        ":timeline",
        "//base:host",
        "//base:json",
        "//base:log",
        "//base:memory_budget",
        "//base:status",
        "//base:task_queue",
        "//base:types",
        "//base:utf8",
        "//base/net:limits",
        "//checkpoint:adapter",
        "//coordinator/api/tracing:tracer",
        "//coordinator/cluster:engine",
        "//coordinator/scheduler:sequence",
        "//proto:api",
        "//text/answer:answer_parser",
        "//text/answer:stop_matcher",
        "//text/grammar",
        "//text/tokenizer",
    ],
)

cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        "//base:log",
        "//base:memory_budget",
        "//proto:api",
        "@prebuilt//:prometheus",
    ],
)

cc_test(
    name = "metrics_test",
    srcs = ["metrics_test.cc"],
    deps = [
        ":metrics",
        "//base/testing",
    ],
)

cc_library(
    name = "timeline",
    srcs = ["timeline.cc"],
    hdrs = ["timeline.h"],
    deps = [
        "//coordinator/scheduler:sequence",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "timeline_test",
    srcs = ["timeline_test.cc"],
    deps = [
        ":timeline",
        "//base/testing",
    ],
)

cc_library(
    name = "admin_service",
    srcs = ["admin_service.cc"],
    hdrs = ["admin_service.h"],
    deps = [
        ":inference_service",
        ":limits",
        ":until_stopped",
        "//base:status",
        "//base:task_queue",
        "//checkpoint:model_files",
        "//coordinator/cluster:engine",
        "//proto:api",
    ],
)

cc_library(
    name = "message_json",
    srcs = ["message_json.cc"],
    hdrs = ["message_json.h"],
    deps = [
        "//base:json",
        "//proto:api",
    ],
)

cc_library(
    name = "access",
    srcs = [
        "access.cc",
        "key_set.cc",
    ],
    hdrs = [
        "access.h",
        "key_set.h",
    ],
    deps = [
        "//base:host",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//base/net:rpc",
    ],
)

cc_library(
    name = "responses",
    srcs = [
        "compact_response.cc",
        "pooled_vectors.cc",
        "response_queue.cc",
    ],
    hdrs = [
        "compact_response.h",
        "pooled_vectors.h",
        "response_queue.h",
    ],
    deps = [
        "//base:types",
        "//coordinator/scheduler:sequence",
        "//proto:api",
        "@prebuilt//:absl",
    ],
)

cc_test(
    name = "response_queue_test",
    srcs = ["response_queue_test.cc"],
    deps = [
        ":responses",
        "//base/testing",
    ],
)
