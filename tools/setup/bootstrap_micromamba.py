"""Installs micromamba from conda-forge into a prefix, on a host that has no conda client.

Usage: bootstrap_micromamba.py PREFIX
"""

import asyncio
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# 0.25 is the last release for Python 3.9.
RATTLER = "py-rattler==0.25.0"


def pip_command(scratch: Path) -> list[str]:
    """Returns a way to run pip: the host's own, or that of a new virtual environment."""
    host = [sys.executable, "-m", "pip"]
    if subprocess.run([*host, "--version"], capture_output=True, check=False).returncode == 0:
        return host
    if subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=False).returncode:
        sys.exit("this python3 has neither pip nor venv; install one of them, or micromamba")
    return [str(scratch / "venv/bin/python"), "-m", "pip"]


async def install(prefix: str) -> None:
    """Installs micromamba with py-rattler, which must be importable."""
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(
        ["conda-forge"], ["micromamba=2"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site")
        pip = pip_command(Path(folder))
        subprocess.run([*pip, "install", "--quiet", "--target", str(site), RATTLER], check=True)
        sys.path.insert(0, str(site))
        asyncio.run(install(sys.argv[1]))
    # rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
