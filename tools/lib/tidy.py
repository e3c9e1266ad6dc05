"""Runs clang-tidy on every C++ file, with the compiler's own headers. Called by tools/lint.

Usage: tidy.py BUILD_PREFIX EXTERNAL_REPOSITORIES

Kernels are read as the emulator compiles them, so only nvcc sees ptx_native.h.

A file that passed is skipped until it, a header that it includes, or the settings change.
"""

import functools
import hashlib
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PASSED = Path(".build/tidy")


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
        # Each vector kernel is read once, not once for each instruction set.
        "-DHWY_COMPILE_ONLY_STATIC",
        # Clang's own check of the lock annotations.
        "-Wthread-safety",
    ]


@functools.cache
def includes(path: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    found = [Path(root, name) for name in names for root in (".", "bazel-bin", "bazel-bin/proto")]
    return [header for header in found if header.exists()]


def fingerprint(source: Path, flags: list[str]) -> str:
    files = [source, Path(".clang-tidy"), Path("tools/setup/env/test.txt")]
    for file in files:
        files += [header for header in includes(file) if header not in files]
    return hashlib.sha256(repr([flags, *map(Path.read_bytes, files)]).encode()).hexdigest()


def check(flags: list[str], source: Path) -> bool:
    mark = PASSED / fingerprint(source, flags)
    if mark.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", source, "--", *flags], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    folders = [
        p for p in Path().iterdir() if p.is_dir() and not p.is_symlink() and p.name[0] != "."
    ]
    sources = sorted(source for folder in folders for source in folder.rglob("*.cc"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, compiler_flags(*sys.argv[1:])), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
