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
        "//third_party:xgrammar_edits/external_rules.txt",
    ],
    requirement = "xgrammar==0.2.9",
    sha256 = "87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90",
)

# The wheel has the headers of FlashInfer, and of the releases of CUTLASS and CCCL that it needs.
# Their templates are no public API. For another release, compare their sources again with what
# kernels/cuda/runtime/library_calls.h says of them.
source_package(
    name = "flashinfer",
    build_file = "//third_party:flashinfer.BUILD",
    from_wheel = [
        "flashinfer/data/cccl/",
        "flashinfer/data/cutlass/",
        "flashinfer/data/include/",
        "flashinfer_python-0.7.8.dist-info/licenses/",
    ],
    requirement = "flashinfer-python==0.7.8",
    sha256 = "6892a80a909c4a3b6f9b20ca60e7d748477f79432873c78d8383ae3eace8923b",
)
