load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__pkg__",
    "//coordinator:__subpackages__",
])

cc_library(
    name = "utf8",
    srcs = ["utf8.cc"],
    hdrs = ["utf8.h"],
    deps = ["@prebuilt//:utf8proc"],
)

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
        "normalizer.cc",
        "normalizer.h",
        "pattern.cc",
        "pattern.h",
        "pre_tokenizer.cc",
        "pre_tokenizer.h",
        "token_decoder.cc",
        "token_decoder.h",
        "tokenizer.cc",
    ],
    hdrs = [
        "detokenizer.h",
        "tokenizer.h",
    ],
    deps = [
        ":utf8",
        "//base:json",
        "//base:status",
        "//base:types",
        "@prebuilt//:pcre2",
        "@prebuilt//:utf8proc",
    ],
)

cc_library(
    name = "stop_matcher",
    srcs = ["stop_matcher.cc"],
    hdrs = ["stop_matcher.h"],
)

cc_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = [
        ":stop_matcher",
        ":tokenizer",
        ":utf8",
        "//base:testing",
    ],
)
