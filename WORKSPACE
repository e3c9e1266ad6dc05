workspace(name = "shardwell")

load("//third_party/toolchain:prebuilt.bzl", "prebuilt_libraries")

local_repository(
    name = "rules_cc",
    path = "third_party/bazel_stubs",
)

prebuilt_libraries(name = "prebuilt")
