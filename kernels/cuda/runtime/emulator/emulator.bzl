"""The emulated CUDA library, as it is or with a fault planted in attention."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

# A test's `data` and `env`, to run CUDA on the emulator.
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
    cc_binary(
        name = name,
        srcs = [attention],
        copts = KERNEL_COPTS,
        linkshared = True,
        deps = [":all_but_attention"],
    )

def mutant_library(name, old, new):
    """Replaces the pattern `old`, which must be there. It keeps one head size, to compile faster."""
    native.genrule(
        name = name + "_source",
        srcs = ["//kernels/cuda/attention:attention_kernels.cc"],
        outs = [name + ".cc"],
        cmd = "grep -q '%s' $< && sed -e 's|%s|%s|' -e 's/, 128, 256, 512>/>/' $< >$@" % (old, old, new),
    )
    emulated_library("lib%s.so" % name, name + ".cc")
