"""A server under tight limits, and what can be seen of it from outside."""

import contextlib
import json
import os
import re
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.load.loads import context_length
from bench.load.model import write_model
from lib.client import DIRECT
from lib.server import DEFAULT_TIMEOUT, Process, Server, flags

MIB = 1 << 20
DATA_LIMIT = 2048 * MIB
FILE_LIMIT = 1024
# A probe that takes this many seconds has failed.
PROBE_TIMEOUT = 60.0


class Target(contextlib.ExitStack):
    """`shardwell serve` with the model of model.py, under `prlimit`. It is ready once constructed.

    Its log goes through a pipe, as in a container. At a `scale` of 1 it has the default memory
    budget. A `sanitized` binary reserves terabytes, so its data is not limited. `options` are
    further flags.
    """

    def __init__(self, binary: str, scale: int, sanitized: bool = False, **options: object) -> None:
        super().__init__()
        self.scale = scale
        self.sanitized = sanitized
        # This is the most that the default budget may be under DATA_LIMIT.
        self.budget = DATA_LIMIT // 4 // scale
        # The checks tell a refusal from an answer that has begun by its HTTP status, which a
        # keep-alive would fix before the answer begins.
        options = {"sse_keep_alive_interval": 0} | options
        if scale > 1 or sanitized:
            options = {"max_request_memory": self.budget} | options
        try:
            self._start(binary, options)
        except BaseException:
            self.close()
            raise

    def _start(self, binary: str, options: dict[str, object]) -> None:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        model = write_model(folder / "model", context_length(self.scale))
        log = self.enter_context((folder / "log").open("a"))
        os.mkfifo(folder / "pipe")
        self._log_reader = self.enter_context(Process(["cat", folder / "pipe"], shared_log=log))
        launcher = ["sh", "-c", 'exec "$@" 2>"$0"', folder / "pipe"]
        launcher += ["prlimit", f"--nofile={FILE_LIMIT}"]
        if not self.sanitized:
            launcher.append(f"--data={DATA_LIMIT}")
        words = flags(load_format="dummy", device="cpu", threads=1, cache_store="none")
        words += flags(kv_cache_memory_bytes="64MiB", tool_call_parser="hermes", log_format="json")
        self.server = self.enter_context(
            Server(
                binary, "serve", model, *words, *flags(**options), shared_log=log, launcher=launcher
            )
        )
        self.server.wait_for_log("ready: ")
        self._proc = Path(f"/proc/{self.server.process.pid}")
        self.first_memory = self.memory("VmRSS")
        self.first_descriptors = self.descriptors()

    def address(self, transport: str) -> str:
        return str(self.server.url if transport == "http" else self.server.address)

    @property
    def running(self) -> bool:
        return self.server.process.poll() is None

    def memory(self, field: str) -> int:
        """Returns the coordinator's resident bytes: VmRSS for now, or VmHWM for their peak."""
        status = (self._proc / "status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10

    def descriptors(self) -> int:
        """Returns the number of files that the coordinator has open."""
        return len(os.listdir(self._proc / "fd"))

    def get(self, path: str) -> str:
        """Returns the body of a GET, or raises OSError."""
        with DIRECT.open(self.server.url + path, timeout=PROBE_TIMEOUT) as response:
            return str(response.read().decode())

    def metrics(self) -> dict[str, float]:
        """Returns each metric's sum over its labels, by its name after `shardwell_`."""
        sums: dict[str, float] = {}
        for name, value in re.findall(r"^shardwell_(\w+).* (\S+)$", self.get("/metrics"), re.M):
            sums[name] = sums.get(name, 0) + float(value)
        return sums

    def worker_pid(self) -> int:
        return int(self.server.wait_for_all_groups(spares=0)["groups"][0]["ranks"][0]["pid"])

    def wait_for_exit(self) -> int:
        """Waits until the server has ended and all of its log has been read. Returns its code."""
        code = self.server.process.wait(DEFAULT_TIMEOUT)
        self._log_reader.process.wait(DEFAULT_TIMEOUT)
        return code

    def logged_requests(self, start: int) -> list[dict[str, Any]]:
        """Returns the fields of the log's `request` lines, from the character `start` on."""
        # The last line may be incomplete.
        lines = self.server.log[start:].split("\n")[:-1]
        events = (json.loads(line) for line in lines if line.startswith("{"))
        return [event for event in events if event["message"] == "request"]

    @contextlib.contextmanager
    def log_blocked(self) -> Iterator[None]:
        """Within the block, nothing reads the server's standard error."""
        self._log_reader.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._log_reader.process.send_signal(signal.SIGCONT)
