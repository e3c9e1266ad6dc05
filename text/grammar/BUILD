load("//third_party/precompiled:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//text:__subpackages__",
])

cc_library(
    name = "grammar",
    srcs = [
        "answer_grammar.cc",
        "answer_tag.cc",
        "answer_tag.h",
        "automaton_rule.cc",
        "automaton_rule.h",
        "compiled_grammar.cc",
        "compiled_grammar.h",
        "constraint.cc",
        "grammar_cache.h",
        "grammar_compiler.cc",
        "shared_reservation.h",
    ],
    hdrs = [
        "answer_grammar.h",
        "grammar.h",
    ],
    deps = [
        ":automata",
        ":rules",
        ":work_meter",
        "//base:json",
        "//base:memory_budget",
        "//base:sha256",
        "//base:status",
        "//base:task_queue",
        "//base:types",
        "//base:utf8",
        "//text/answer:answer_parser",
        "@xgrammar",
    ],
    # xgrammar calls into it.
    alwayslink = True,
)

# Sets of texts: patterns, formats and ranges of numbers.
cc_library(
    name = "automata",
    srcs = [
        "char_set.cc",
        "dfa.cc",
        "dfa_cache.cc",
        "number_dfa.cc",
        "regex.cc",
        "regex_dfa.cc",
        "string_formats.cc",
        "text_automaton.cc",
    ],
    hdrs = [
        "char_set.h",
        "dfa.h",
        "dfa_cache.h",
        "number_dfa.h",
        "regex.h",
        "regex_dfa.h",
        "string_formats.h",
        "text_automaton.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":work_meter",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//base:utf8",
        "@prebuilt//:pcre2",
        "@prebuilt//:utf8proc",
    ],
)

# The meaning of a JSON schema.
cc_library(
    name = "shapes",
    srcs = [
        "schema_document.cc",
        "schema_reader.cc",
        "schema_solver.cc",
        "shape.cc",
        "shape_difference.cc",
        "type_keywords.cc",
    ],
    hdrs = [
        "schema_document.h",
        "schema_reader.h",
        "schema_solver.h",
        "shape.h",
        "shape_difference.h",
        "type_keywords.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":automata",
        ":work_meter",
        "//base:json",
        "//base:status",
        "//base:utf8",
    ],
)

# The rules of a grammar, from a schema, a pattern or a user.
cc_library(
    name = "rules",
    srcs = [
        "ebnf_builder.cc",
        "list_rules.cc",
        "regex_grammar.cc",
        "schema_grammar.cc",
        "user_grammar.cc",
        "value_spelling.cc",
    ],
    hdrs = [
        "ebnf_builder.h",
        "list_rules.h",
        "regex_grammar.h",
        "schema_grammar.h",
        "user_grammar.h",
        "value_spelling.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":automata",
        ":shapes",
        "//base:json",
        "//base:status",
        "//base:utf8",
        "//text/answer:answer_parser",
    ],
)

cc_library(
    name = "work_meter",
    srcs = ["work_meter.cc"],
    hdrs = ["work_meter.h"],
    visibility = ["//visibility:private"],
    deps = ["@prebuilt//:absl"],
    # It replaces operator new.
    alwayslink = True,
)

cc_library(
    name = "grammar_properties",
    testonly = True,
    srcs = ["grammar_properties.cc"],
    hdrs = ["grammar_properties.h"],
    visibility = ["//visibility:private"],
    deps = [
        ":rules",
        ":work_meter",
        "//base:json",
        "//base:status",
        "//base:utf8",
    ],
)

cc_library(
    name = "grammar_fuzzer",
    testonly = True,
    srcs = ["grammar_fuzzer.cc"],
    deps = [
        ":grammar_properties",
        "//base/testing:garble",
    ],
)

# tests/api/test_schemas.py runs this.
cc_binary(
    name = "grammar_probe",
    testonly = True,
    srcs = ["grammar_probe.cc"],
    deps = [
        ":grammar",
        "//base:json",
        "//base:memory_budget",
        "//base:status",
        "//base:utf8",
        "//text/answer:answer_parser",
    ],
)

cc_test(
    name = "grammar_test",
    srcs = [
        "compiled_grammar_test.cc",
        "grammar_test.cc",
        "test_grammars.h",
        "work_meter_test.cc",
    ],
    deps = [
        ":grammar",
        ":grammar_properties",
        ":work_meter",
        "//base/testing",
        "//base/testing:garble",
        "//base/testing:wait",
    ],
)
