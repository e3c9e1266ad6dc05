"""Copies built programs and their libraries into a folder that can be moved to another host."""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from release.bundling.toolchain import REPOSITORY, BundleError, Toolchain, bazel

# The host provides these libraries, so they are not bundled: glibc, cuBLAS and NCCL.
HOST_LIBRARIES = re.compile(
    r"ld-linux-.*|lib(c|dl|m|pthread|resolv|rt|util|cublasLt|nccl)\.so\.\d+"
)
NOWHERE = b"/nonexistent"


def install_programs(toolchain: Toolchain, targets: Mapping[str, str], root: Path) -> list[Path]:
    """Builds each target into its folder under `root`, and puts what they load in lib/.

    Returns the toolchain's files that went there.
    """
    bazel("build", "--show_result=0", "--show_progress_rate_limit=5", *targets)
    for folder in {"lib", *targets.values()}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    programs = {root / folder / Path(target).name: target for target, folder in targets.items()}
    for program, target in programs.items():
        toolchain.strip("--strip-unneeded", REPOSITORY / "bazel-bin" / target, "-o", program)
        program.chmod(0o755)
        # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, which may name another libstdc++ or
        # OpenSSL along with cuBLAS.
        toolchain.patchelf("--force-rpath", "--set-rpath", "$ORIGIN/../lib", program)
    libraries = needed_libraries(toolchain, programs)
    copies = [Path(shutil.copyfile(path, root / "lib" / path.name)) for path in libraries]
    # Only the compiler's own libraries come with debugging information.
    toolchain.strip("--strip-debug", *root.glob("lib/libstdc++*"), *root.glob("lib/libgcc_s*"))
    for file in [*programs, *copies]:
        erase_prefix(file, toolchain.build)
    return libraries


def needed_libraries(toolchain: Toolchain, programs: Iterable[Path]) -> list[Path]:
    """Returns the toolchain's libraries that `programs` load, directly or not.

    It reads the files' own lists, since ldd would also heed this host's settings.
    """
    found: set[Path] = set()
    waiting = list(programs)
    while waiting:
        file = waiting.pop()
        for name in toolchain.patchelf("--print-needed", file).splitlines():
            library = toolchain.build / "lib" / name
            if library in found or HOST_LIBRARIES.fullmatch(name):
                continue
            if "/" in name or not library.exists():
                raise BundleError(
                    f"{file.name} needs {name}, which is not the toolchain's; "
                    "add its package to tools/setup/env/build.txt"
                )
            found.add(library)
            waiting.append(library)
    return sorted(found)


def erase_prefix(file: Path, prefix: Path) -> None:
    """Points the paths that conda wrote into a library at a folder that no host has.

    OpenSSL and Kerberos would otherwise take settings and plug-ins from whoever owns that path on
    the host. Slashes keep the length, so nothing in the file moves.
    """
    data = file.read_bytes()
    for old in sorted({bytes(prefix), bytes(prefix.resolve())}, key=len, reverse=True):
        data = data.replace(old, NOWHERE.ljust(len(old), b"/"))
    file.write_bytes(data)
