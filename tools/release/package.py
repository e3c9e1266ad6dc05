"""Lays out a release, and writes its archive. Called by tools/package, which checks FILE."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

from release.bundling.archive import write_archive
from release.bundling.licenses import write_licenses
from release.bundling.programs import install_programs
from release.bundling.toolchain import REPOSITORY, BundleError, Toolchain

# Each Bazel target, and the folder of the release that it goes in.
PROGRAMS = {"cli/shardwell": "bin", "kernels/cuda/runtime/native/libshardwell_cuda.so": "lib"}


def package(file: Path) -> None:
    """Builds the release in a temporary folder, and writes it to `file`."""
    toolchain = Toolchain.install()
    with tempfile.TemporaryDirectory(prefix="shardwell-package-") as scratch:
        root = Path(scratch, "shardwell")
        libraries = install_programs(toolchain, PROGRAMS, root)
        write_licenses(toolchain, libraries, root / "licenses")
        shutil.copy(REPOSITORY / "LICENSE", root)
        (root / "proto").mkdir()
        for proto in REPOSITORY.glob("proto/*.proto"):
            shutil.copy(proto, root / "proto")
        write_archive(root, file)


def main() -> None:
    # These signals become exceptions, so that the temporary files are removed.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    file = Path(sys.argv[1])
    try:
        package(file)
    except (BundleError, OSError) as error:
        sys.exit(f"shardwell: cannot make {file}: {error}")
    print(f"{file}: {file.stat().st_size / 1e6:.1f} MB")
