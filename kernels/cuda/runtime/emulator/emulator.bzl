"""The emulated CUDA library, as it is or with a fault planted in attention."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

# A test runs CUDA on the emulator by putting these in its `data` and its `env`.
EMULATOR = "//kernels/cuda/runtime/emulator:libshardwell_cuda_emulated.so"
EMULATOR_ENV = {
    "SHARDWELL_CUDA_LIBRARY": "$(rootpath %s)" % EMULATOR,
    "SHARDWELL_EMULATOR_LIBRARY": "$(rootpath %s)" % EMULATOR,
}

KERNEL_COPTS = [
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-Wno-unknown-pragmas",
    # A GPU faults on a misaligned access.
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
]

def emulated_library(name, attention = "//kernels/cuda/attention:attention_kernels.cc"):
    """Builds the emulator as a shared library, with its attention kernels from `attention`."""
    cc_binary(
        name = name,
        srcs = [attention],
        copts = KERNEL_COPTS,
        linkshared = True,
        deps = [":all_but_attention"],
    )

def mutant_library(name, old, new):
    """Builds the emulator with the pattern `old` in the attention kernels replaced by `new`.

    The build fails if `old` is not there. The library has only one head size, to compile faster.
    """
    native.genrule(
        name = name + "_source",
        srcs = ["//kernels/cuda/attention:attention_kernels.cc"],
        outs = [name + ".cc"],
        cmd = "grep -q '%s' $< && sed -e 's|%s|%s|' -e 's/, 128, 256, 512>/>/' $< >$@" % (old, old, new),
    )
    emulated_library("lib%s.so" % name, name + ".cc")
