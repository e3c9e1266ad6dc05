"""Runs clang-tidy on every C++ file, with the compiler's own headers. Called by tools/lint.

Usage: tidy.py BUILD_PREFIX EXTERNAL_REPOSITORIES

Kernels are read as the emulator compiles them, so only nvcc sees ptx_native.h.

The libraries' headers are precompiled, as in the build. A file that passed is skipped until it,
a header that it includes, or the settings change.
"""

import functools
import hashlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PASSED = Path(".build/tidy")
PRECOMPILED = Path("third_party/precompiled")


def compiler_flags(prefix: str, external: str) -> list[str]:
    triple = f"{platform.machine()}-conda-linux-gnu"
    search = subprocess.run(
        [f"{prefix}/bin/{triple}-g++", "-E", "-v", "-xc++", os.devnull],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    library = [
        f"-isystem{path}" for path in re.findall(r"^ (/\S*/c\+\+\S*)$", search, re.MULTILINE)
    ]
    return [
        "-std=c++20",
        "-nostdinc++",
        *library,
        f"--sysroot={prefix}/{triple}/sysroot",
        "-I.",
        "-isystembazel-bin",
        "-isystembazel-bin/proto",
        f"-isystem{prefix}/include",
        *(f"-isystem{external}/cuda/{folder}" for folder in ("nccl", "include", "include/cccl")),
        *(f"-isystem{external}/xgrammar/{up}include" for up in ("", "3rdparty/dlpack/")),
        f"-isystem{external}/flashinfer/flashinfer/data/cutlass/include",
        # Each vector kernel is read once, not once for each instruction set.
        "-DHWY_COMPILE_ONLY_STATIC",
        # Clang's own check of the lock annotations.
        "-Wthread-safety",
    ]


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    """Returns our own headers, and the generated ones, that a file includes."""
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    found = [Path(root, name) for name in names for root in (".", "bazel-bin", "bazel-bin/proto")]
    return [header for header in found if header.exists()]


def with_includes(source: Path) -> list[Path]:
    """Returns a file, and all such headers that it includes, directly or not."""
    files = [source]
    for file in files:
        files += [header for header in direct_includes(file) if header not in files]
    return files


def passed_mark(source: Path, flags: list[str]) -> Path:
    """Returns the path of a file that exists if the source, as it is now, has passed before."""
    files = [*with_includes(source), Path(".clang-tidy"), Path("tools/setup/env/test.txt")]
    return PASSED / hashlib.sha256(repr([flags, *map(Path.read_bytes, files)]).encode()).hexdigest()


def header_to_precompile(source: Path) -> str:
    """Returns the name of the header in PRECOMPILED that has what a source needs, or ""."""
    text = "".join(file.read_text() for file in with_includes(source))
    for library, name in (("gmock|gtest", "test"), ("grpcpp", "grpc"), ("absl", "common")):
        if re.search(f'^#include [<"]({library})/', text, re.MULTILINE):
            return name
    return ""


def precompile(flags: list[str], folder: str, name: str) -> None:
    compiler = ["clang-22", "--driver-mode=g++", *flags, "-fpch-instantiate-templates"]
    # The checks would walk the bodies of the libraries' functions, for a third of their time.
    compiler += ["-Xclang", "-skip-function-bodies"]
    header = PRECOMPILED / f"{name}.h"
    subprocess.run([*compiler, "-xc++-header", header, "-o", Path(folder, name)], check=True)


def check(flags: list[str], folder: str, source: Path) -> bool:
    """Runs clang-tidy with the precompiled headers in `folder`, and prints what it finds."""
    name = header_to_precompile(source)
    header_flags = ["-include-pch", f"{folder}/{name}"] if name else []
    words = ["clang-tidy", "--quiet", str(source), "--", *flags, *header_flags]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    passed_mark(source, flags).touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    flags = compiler_flags(*sys.argv[1:])
    folders = [
        p for p in Path().iterdir() if p.is_dir() and not p.is_symlink() and p.name[0] != "."
    ]
    sources = sorted(source for folder in folders for source in folder.rglob("*.cc"))
    changed = [source for source in sources if not passed_mark(source, flags).exists()]
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(dir=".build") as folder, ThreadPoolExecutor(cores) as pool:
        headers = set(map(header_to_precompile, changed)) - {""}
        list(pool.map(functools.partial(precompile, flags, folder), headers))
        failed = list(pool.map(functools.partial(check, flags, folder), changed)).count(False)
    print(f"clang-tidy: {len(sources) - failed} of {len(sources)} files are clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
