"""Builds the bundle: the programs, their libraries from the toolchain, and this code."""

import shutil
import sys
import tempfile
from pathlib import Path

from release.bundling.archive import write_archive
from release.bundling.licenses import write_licenses
from release.bundling.programs import install_programs
from release.bundling.toolchain import BundleError, Toolchain

MAX_BYTES = 50_000_000
HARNESS_FILES = ["__init__.py", "client.py", "server.py"]
TARGETS = [
    "cli/shardwell",
    "kernels/conformance/conformance_test",
    "kernels/cuda/cuda_test",
    "kernels/cuda/runtime/emulator/libshardwell_cuda_emulated.so",
    "kernels/cuda/runtime/native/libshardwell_cuda.so",
    "worker/step/attention_bench",
]


def pack(repository: Path, file: Path) -> int:
    """Writes the bundle to `file`, and returns the exit code."""
    if not file.parent.is_dir() or file.is_dir():
        sys.exit(f"gpu-check: cannot write {file}; give a file in a folder that exists")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "gpu-check")
        try:
            toolchain = Toolchain.install()
            libraries = install_programs(toolchain, dict.fromkeys(TARGETS, "bin"), root)
            write_licenses(toolchain, libraries, root / "licenses")
        except BundleError as error:
            sys.exit(f"gpu-check: {error}")
        shutil.copy(repository / "LICENSE", root)
        shutil.copy(repository / "tools/gpu-check", root)
        shutil.copytree(
            repository / "tools/gpu_check",
            root / "gpu_check",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        # The package `lib` shares its folder with the programs' shared libraries.
        for name in HARNESS_FILES:
            shutil.copy(repository / "tools/lib" / name, root / "lib")
        write_archive(root, file)
    size = file.stat().st_size
    print(f"{file}: {size / 1e6:.1f} MB")
    if size > MAX_BYTES:
        sys.exit(f"gpu-check: a bundle must stay under {MAX_BYTES / 1e6:.0f} MB")
    return 0
