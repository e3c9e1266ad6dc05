load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__pkg__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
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

cc_library(
    name = "chat_template",
    srcs = ["chat_template.cc"],
    hdrs = ["chat_template.h"],
    deps = ["//text/jinja"],
)

cc_library(
    name = "answer_parser",
    srcs = [
        "answer_format.cc",
        "answer_parser.cc",
        "call_reader.cc",
        "tagged_call.cc",
    ],
    hdrs = [
        "answer_format.h",
        "answer_parser.h",
        "call_reader.h",
        "tagged_call.h",
    ],
    deps = [
        ":utf8",
        "//base:json",
    ],
)

cc_library(
    name = "grammar",
    srcs = [
        "answer_grammar.cc",
        "grammar.cc",
        "pattern_size.cc",
        "pattern_size.h",
        "schema.cc",
    ],
    hdrs = [
        "answer_grammar.h",
        "grammar.h",
        "schema.h",
    ],
    deps = [
        ":answer_parser",
        ":utf8",
        "//base:types",
        "@xgrammar",
    ],
    # xgrammar calls into it.
    alwayslink = True,
)

cc_test(
    name = "text_test",
    srcs = [
        "answer_parser_test.cc",
        "text_test.cc",
    ],
    deps = [
        ":properties",
        ":stop_matcher",
        ":tokenizer",
        ":utf8",
        "//base:garble",
        "//base:testing",
    ],
)

cc_library(
    name = "properties",
    testonly = True,
    srcs = ["properties.cc"],
    hdrs = ["properties.h"],
    deps = [
        ":answer_parser",
        ":tokenizer",
        "//text/jinja",
    ],
)

cc_library(
    name = "template_fuzzer",
    testonly = True,
    srcs = ["template_fuzzer.cc"],
    deps = [
        ":properties",
        "//base:garble",
    ],
)

cc_library(
    name = "tokenizer_fuzzer",
    testonly = True,
    srcs = ["tokenizer_fuzzer.cc"],
    deps = [
        ":properties",
        "//base:garble",
    ],
)

cc_library(
    name = "answer_fuzzer",
    testonly = True,
    srcs = ["answer_fuzzer.cc"],
    deps = [
        ":properties",
        "//base:garble",
    ],
)
