"""Runs the bundle's programs on this host."""

import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Optional

from gpu_check.report import Failure, Skip, Stage, require
from lib.server import NO_INSTANCE_METADATA


def cuda_library_folders() -> list[Path]:
    """Returns the folders that may hold cuBLAS and NCCL.

    Python wheels come first, since the host's PyTorch is known to work with their releases.
    """
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    folders = [Path(root, name, "lib") for root in roots for name in ("cu13", "cublas", "nccl")]
    return [folder for folder in [*folders, Path("/usr/local/cuda/lib64")] if folder.is_dir()]


class Host:
    """The unpacked bundle in `home`, the device to check, and a stage's scratch folder."""

    def __init__(self, home: Path, device: str, scratch: Path, stage: Stage) -> None:
        self.bin = home / "bin"
        self.scratch = scratch
        self.stage = stage
        # Whether this is a real GPU, with models of full size. If not, the run is a rehearsal.
        self.on_real_gpu = device == "cuda"
        self.device = "cpu" if device == "cpu" else "cuda"
        emulator = str(self.bin / "libshardwell_cuda_emulated.so")
        folders = [home / "lib", *cuda_library_folders(), os.environ.get("LD_LIBRARY_PATH")]
        self.env = os.environ | {
            **NO_INSTANCE_METADATA,
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder),
            "SHARDWELL_CUDA_LIBRARY": str(self.bin / "libshardwell_cuda.so")
            if self.on_real_gpu
            else emulator,
            "SHARDWELL_EMULATOR_LIBRARY": emulator,
            "XDG_CACHE_HOME": str(scratch / "cache"),
            # This only makes NCCL log. Its settings are left as a user would have them.
            "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
        }

    def run(
        self,
        words: Sequence[object],
        seconds: float = float("inf"),
        env: Optional[Mapping[str, str]] = None,
        may_fail: bool = False,
    ) -> str:
        """Runs a command within `stage.time_limit(seconds)`, and returns its standard output.

        Both of its outputs go to the stage's log. It raises Failure if the command runs out of
        time, or if it fails and `may_fail` is not set.
        """
        command = [str(word) for word in words]
        limit = self.stage.time_limit(seconds)
        self.stage.note("$ " + " ".join(command))
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command,
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="replace",
            env=env or self.env,
            start_new_session=True,
        ) as process:
            try:
                out, errors = process.communicate(timeout=limit)
            except BaseException as error:
                # This also kills the children that it started.
                os.killpg(process.pid, signal.SIGKILL)
                self.stage.note("".join(process.communicate()))
                if isinstance(error, subprocess.TimeoutExpired):
                    raise Failure(f"not done after {limit:.0f} s") from None
                raise
        self.stage.note(out + errors)
        failed_tests = re.findall(r"^\[  FAILED  \] ([\w/.]+)", out, re.MULTILINE)
        last_line = (errors.strip() or out.strip()).rsplit("\n", 1)[-1]
        why = failed_tests[0] if failed_tests else last_line
        require(may_fail or process.returncode == 0, f"exit code {process.returncode}: {why}")
        return out

    @functools.cached_property
    def doctor(self) -> str:
        """What `shardwell doctor` prints."""
        return self.run(
            [self.bin / "shardwell", "doctor", "--device", self.device], 150, may_fail=True
        )

    @property
    def gpus(self) -> list[str]:
        """The description of each working GPU."""
        return re.findall(r"^ok +gpu \d+ +(.*)$", self.doctor, re.MULTILINE)

    @property
    def features(self) -> list[str]:
        """The names of the GPU's fast paths; none if there is no GPU."""
        found = re.search(r"^ok +features +(.*)$", self.doctor, re.MULTILINE)
        return found[1].split(",") if found else []

    def oracle(self, *words: object, seconds: float = float("inf")) -> Any:  # noqa: ANN401
        """Runs a command of oracle.py and returns its JSON, or raises Skip if PyTorch is missing.

        Its process does not see the bundle's libraries.
        """
        for package in ("torch", "transformers"):
            if importlib.util.find_spec(package) is None:
                raise Skip(f"{package} is not installed")
        device = "cuda" if self.on_real_gpu else "cpu"
        command = [sys.executable, "-m", "gpu_check.oracle", device, *words]
        return json.loads(
            self.run(command, seconds, os.environ | {"HF_HUB_OFFLINE": "1"}).splitlines()[-1]
        )
