workspace(name = "shardwell")

load("//third_party/toolchain:commit.bzl", "commit_source")
load("//third_party/toolchain:cuda.bzl", "cuda_toolkit")
load("//third_party/toolchain:prebuilt.bzl", "prebuilt_libraries")
load("//third_party/toolchain:source_package.bzl", "source_package")

local_repository(
    name = "rules_cc",
    path = "third_party/bazel_stubs",
)

prebuilt_libraries(name = "prebuilt")

cuda_toolkit(name = "cuda")

commit_source(name = "commit")

source_package(
    name = "xgrammar",
    build_file = "//third_party:xgrammar.BUILD",
    # Each begins by saying what it is for.
    edits = [
        "//third_party:xgrammar_edits/meter.txt",
        "//third_party:xgrammar_edits/cache.txt",
        "//third_party:xgrammar_edits/linear_time.txt",
    ],
    # The characters of a string with a length: xgrammar's own include control characters, which
    # JSON forbids, and surrogates, each of which decodes as three. The last two let it count them
    # as it does its own; it would otherwise compile a mask for each position.
    replacements = {
        r"""{{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true""": [
            "cpp/json_schema_converter.cc",
            "{{' ', '!'}, {'#', '['}, {']', 0xD7FF}, {0xE000, 0x10FFFF}}, false",
        ],
        "{{0, 0x10ffff}}),\n          spec.min_length": [
            "cpp/json_schema_converter.cc",
            "{{0, 0xD7FF}, {0xE000, 0x10FFFF}}), spec.min_length",
        ],
        "repeated_expr[0] != 0 && follow_byte_": [
            "cpp/grammar_functor.cc",
            "(repeated_expr[0] != 0 || follow_byte_ == '\"') && follow_byte_",
        ],
        "counted = excluded;": [
            "cpp/grammar_functor.cc",
            "counted = excluded == (repeated_expr[0] != 0);",
        ],
    },
    requirement = "xgrammar==0.2.9",
    sha256 = "87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90",
)
