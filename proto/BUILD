load("//third_party/toolchain:proto.bzl", "cc_proto")

package(default_visibility = [
    "//cli:__subpackages__",
    "//coordinator:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_proto(
    name = "api",
    src = "shardwell.proto",
    grpc = True,
)

cc_proto(
    name = "step",
    src = "step.proto",
)

cc_proto(
    name = "rank",
    src = "rank.proto",
    grpc = True,
    imports = [
        "shardwell.proto",
        "step.proto",
    ],
    deps = [
        ":api",
        ":step",
    ],
)

cc_proto(
    name = "manifest",
    src = "manifest.proto",
    visibility = ["//cache_store/format:__pkg__"],
)

cc_proto(
    name = "health",
    src = "health.proto",
)
