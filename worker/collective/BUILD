load("//third_party/precompiled:cc.bzl", "cc_library")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "peer_network",
    srcs = ["peer_network.cc"],
    hdrs = ["peer_network.h"],
    deps = [
        "//base:host",
        "//base:status",
        "//base/net:rpc",
        "//kernels/cpu:collective",
        "//kernels/cpu:spin",
        "//proto:rank_grpc",
    ],
)

cc_library(
    name = "rendezvous",
    srcs = ["rendezvous.cc"],
    hdrs = ["rendezvous.h"],
    deps = [
        ":peer_network",
        "//base:status",
        "//base/net:rpc",
        "//kernels:backend",
        "//kernels/cpu:collective",
        "//kernels/cuda/collective:nccl_settings",
        "//proto:rank",
        "//worker:protocol_checks",
        "//worker:rank",
    ],
)
