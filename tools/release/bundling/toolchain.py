"""Runs Bazel, and the programs in the environments of tools/setup/toolchain.sh."""

import dataclasses
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


class BundleError(Exception):
    """Packing has failed. The message names the cause and the remedy."""


def output(*words: object) -> str:
    """Runs a command and returns its standard output. Its errors go to the terminal."""
    command = [str(word) for word in words]
    ran = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if ran.returncode != 0:
        raise BundleError(f"{Path(command[0]).name} failed, as it says above")
    return ran.stdout.strip()


def bazel(*words: str) -> str:
    return output(REPOSITORY / "tools/bazel", *words)


@dataclasses.dataclass(frozen=True)
class Toolchain:
    """The prefixes of tools/setup/env/build.txt and package.txt."""

    build: Path
    package: Path

    @classmethod
    def install(cls) -> "Toolchain":
        """Installs the environments and a CUDA toolkit, unless they are there."""
        script = 'source "$1" && ensure_cuda && ensure_env build && ensure_env package'
        prefixes = output("bash", "-c", script, "-", REPOSITORY / "tools/setup/toolchain.sh")
        return cls(*map(Path, prefixes.splitlines()))

    def strip(self, *words: object) -> None:
        output(next(self.build.glob("bin/*-linux-gnu-strip")), *words)

    def patchelf(self, *words: object) -> str:
        return output(self.package / "bin/patchelf", *words)
