load("//third_party/precompiled:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "tokenizer",
    srcs = [
        "added_tokens.cc",
        "added_tokens.h",
        "bpe.cc",
        "bpe.h",
        "byte_level.cc",
        "byte_level.h",
        "components.h",
        "detokenizer.cc",
        "encoder.cc",
        "encoder.h",
        "merge_tokens.cc",
        "merge_tokens.h",
        "normalizer.cc",
        "normalizer.h",
        "pattern.cc",
        "pattern.h",
        "pre_tokenizer.cc",
        "pre_tokenizer.h",
        "scratch.h",
        "token_decoder.cc",
        "token_decoder.h",
        "token_sink.cc",
        "token_sink.h",
        "tokenizer.cc",
        "tokenizer_config.cc",
    ],
    hdrs = [
        "detokenizer.h",
        "tokenizer.h",
        "tokenizer_config.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//base:types",
        "//base:utf8",
        "@prebuilt//:pcre2",
        "@prebuilt//:utf8proc",
    ],
)

cc_test(
    name = "limits_test",
    srcs = ["limits_test.cc"],
    deps = [
        ":tokenizer",
        "//base:json",
        "//base:utf8",
        "//base/testing",
    ],
)

cc_library(
    name = "tokenizer_fuzzer",
    testonly = True,
    srcs = ["tokenizer_fuzzer.cc"],
    deps = [
        "//base/testing:garble",
        "//text:properties",
    ],
)
