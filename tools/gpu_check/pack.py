"""Builds the bundle: the programs, their libraries from the toolchain, and this code."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

MAX_BYTES = 50_000_000
TARGETS = [
    "cli/shardwell",
    "kernels/conformance_test",
    "kernels/cuda/cuda_test",
    "kernels/cuda/emulator/libshardwell_cuda_emulated.so",
    "kernels/cuda/native/libshardwell_cuda.so",
    "worker/attention_bench",
]


def output(*words: object) -> str:
    return subprocess.run(
        [str(w) for w in words], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def pack(repository: Path, file: Path) -> int:
    if not file.parent.is_dir() or file.is_dir():
        sys.exit(f"gpu-check: cannot write {file}; give a file in a folder that exists")
    toolchain = repository / "tools/toolchain.sh"
    prefix = output(
        "bash", "-c", 'source "$1" && ensure_cuda && ensure_env build', "-", toolchain
    ).strip()
    output(repository / "tools/bazel", "build", "--show_result=0", *TARGETS)
    strip = next(Path(prefix, "bin").glob("*-linux-gnu-strip"))
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "bin").mkdir()
        (root / "lib").mkdir()
        for target in TARGETS:
            built = repository / "bazel-bin" / target
            output(strip, "--strip-unneeded", built, "-o", root / "bin" / built.name)
            for name, path in re.findall(r"(\S+) => (/.*) \(0x", output("ldd", built)):
                if path.startswith(f"{prefix}/") and not (root / "lib" / name).exists():
                    shutil.copy(path, root / "lib" / name)
        # The compiler's own are the only ones that come with debugging information.
        output(strip, "--strip-debug", *root.glob("lib/libstdc++*"), *root.glob("lib/libgcc_s*"))
        shutil.copy(repository / "tools/gpu-check", root)
        shutil.copytree(
            repository / "tools/gpu_check",
            root / "gpu_check",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        root.chmod(0o755)
        with tarfile.open(file, "w:gz", compresslevel=6) as archive:
            archive.add(root, "gpu-check")
    size = file.stat().st_size
    print(f"{file}: {size / 1e6:.1f} MB")
    if size > MAX_BYTES:
        sys.exit(f"gpu-check: a bundle must stay under {MAX_BYTES / 1e6:.0f} MB")
    return 0
