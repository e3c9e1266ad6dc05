workspace(name = "shardwell")

load("//third_party/toolchain:cuda.bzl", "cuda_toolkit")
load("//third_party/toolchain:prebuilt.bzl", "prebuilt_libraries")

local_repository(
    name = "rules_cc",
    path = "third_party/bazel_stubs",
)

prebuilt_libraries(name = "prebuilt")

cuda_toolkit(name = "cuda")
