"""The server harness: starts real server processes, follows their logs, and stops them.

The tests, the benchmarks and tools/gpu-check all build on it. It must need only the standard
library of Python 3.9, since the gpu-check bundle takes it to hosts that have nothing else.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Optional, TypeVar

from lib import client

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# With these flags, the kernel picks a free port for each of a server's three listeners.
FREE_PORTS = ["--port", "0", "--grpc-port", "0", "--cluster-port", "0"]
# The last address ends at a newline in a text log, and at a quote in a JSON log.
LISTENING = r'listening: (\S+), gRPC (\S+), workers ([^\s"]+)["\n]'

# Only a hang takes this many seconds.
DEFAULT_TIMEOUT = 300.0
# A benchmark's server may first have to be built, or to download its model.
BENCHMARK_TIMEOUT = 1800.0

# AWS's SDK would otherwise ask a cloud machine's metadata service for that machine's credentials.
# No test or tool may, so importing this module sets the variable for every child process. Code that
# gives a child a whole environment of its own must add it there.
NO_INSTANCE_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}
os.environ.update(NO_INSTANCE_METADATA)

T = TypeVar("T")
ProcessT = TypeVar("ProcessT", bound="Process")


class ServerError(RuntimeError):
    """A process ended or hung while something waited for it. The message holds its log."""

    def __init__(self, summary: str, log: str) -> None:
        super().__init__(f"{summary}\n\n{log}")
        self.summary = summary


def built_binary() -> str:
    """Builds this checkout's shardwell unless it is up to date, and returns its path."""
    return subprocess.check_output([ROOT / "tools/build"], text=True).strip()


def flags(**options: object) -> list[str]:
    """Turns `max_num_seqs=4` into `--max-num-seqs 4`.

    True gives a bare flag, None no flag, and a list a flag with several values.
    """
    words = []
    for name, value in options.items():
        if value is not None:
            words.append("--" + name.replace("_", "-"))
            if value is not True:
                words += map(str, value if isinstance(value, list) else [value])
    return words


def free_port() -> int:
    """Returns a loopback port that is free at this moment, for a program that cannot pick one."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for(
    condition: Callable[[], Optional[T]], timeout: float = DEFAULT_TIMEOUT, period: float = 0.005
) -> T:
    """Calls `condition` every `period` seconds, and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting after {timeout:.0f} s")
        time.sleep(period)
    return value


class Process:
    """A child process whose output goes to a log file. As a context manager, it stops on exit.

    The log is a file and not a pipe, so whatever the process wrote before it answered a request can
    be read as soon as the answer has arrived.
    """

    # The seconds that the process has to exit after a signal.
    stop_timeout = 60.0

    def __init__(
        self,
        command: Sequence[object],
        env: Optional[Mapping[str, str]] = None,
        timeout: float = DEFAULT_TIMEOUT,
        shared_log: Optional[IO[str]] = None,
    ) -> None:
        """Starts `command`, with only `env` and NO_INSTANCE_METADATA set if `env` is given.

        `timeout` bounds each wait for the process. `shared_log` is a file that several processes
        append to, and that the caller closes.
        """
        self.timeout = timeout
        self._owns_log = shared_log is None
        self._log = shared_log or tempfile.NamedTemporaryFile("a")  # noqa: SIM115 (see close)
        env = {**(os.environ if env is None else env), **NO_INSTANCE_METADATA}
        self.process = subprocess.Popen(
            [str(word) for word in command], stdout=self._log, stderr=self._log, env=env
        )

    def __enter__(self: ProcessT) -> ProcessT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def log(self) -> str:
        """All that the process has written so far."""
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self, condition: Callable[[], Optional[T]], period: float = 0.005) -> T:
        """Waits as wait_for does, but raises ServerError if the process ends first, or hangs."""

        def failure(what: str) -> ServerError:
            log = self.log
            last_line = log.strip().rsplit("\n", 1)[-1]
            return ServerError(f"the server {what}: {last_line}", log)

        def check() -> Optional[T]:
            # This is read first, so that the condition sees all that an ended process did.
            ended = self.process.poll() is not None
            value = condition()
            if ended and not value:
                raise failure("ended")
            return value

        try:
            return wait_for(check, self.timeout, period)
        except TimeoutError:
            raise failure("is stuck after") from None

    def wait_for_log(self, pattern: str, start: int = 0) -> "re.Match[str]":
        """Returns the first match of `pattern` in the log, at or after the character `start`."""
        compiled = re.compile(pattern)
        return self.wait_until(lambda: compiled.search(self.log, start))

    def stop(self, how: int = signal.SIGTERM) -> int:
        """Sends a signal, and returns the exit code. Raises if the process does not exit."""
        self.process.send_signal(how)
        # Popen.wait with a timeout looks only every 50 ms.
        wait_for(lambda: self.process.poll() is not None, self.stop_timeout, period=0.002)
        return self.process.wait()

    def close(self) -> None:
        """Stops the process, by SIGKILL if SIGTERM does not do it, and deletes its own log."""
        try:
            self.stop()
        except TimeoutError:
            self.stop(signal.SIGKILL)
        finally:
            if self._owns_log:
                self._log.close()


class Server(Process):
    """`shardwell serve` or `shardwell coordinator`, on free ports unless its arguments name others.

    Once it is constructed it listens, but may not be ready. `url` is its HTTP address, `address`
    its gRPC address, and `cluster_address` the one that workers attach to. `launcher` is a command,
    such as `prlimit`, that comes before the binary and replaces itself with it.
    """

    def __init__(
        self,
        binary: object,
        command: str,
        model: object,
        *arguments: object,
        env: Optional[Mapping[str, str]] = None,
        timeout: float = DEFAULT_TIMEOUT,
        shared_log: Optional[IO[str]] = None,
        launcher: Sequence[object] = (),
    ) -> None:
        self.binary = str(binary)
        words = [*launcher, binary, command, model, *FREE_PORTS, *arguments]
        super().__init__(words, env, timeout, shared_log)
        try:
            self.url, self.address, self.cluster_address = self.wait_for_log(LISTENING).groups()
        except BaseException:
            Process.close(self)
            raise

    def status_json(self) -> dict[str, Any]:
        """Returns what `shardwell status --json` prints."""
        command = [self.binary, "status", "--json", "--server", self.address]
        return dict(json.loads(subprocess.check_output(command)))

    def wait_for_all_groups(self, spares: int) -> dict[str, Any]:
        """Waits until every group is ready and there are this many spares. Returns the status."""

        def settled() -> Optional[dict[str, Any]]:
            status = self.status_json()
            ready = status["ready"] and all(group["state"] == "ready" for group in status["groups"])
            states = [spare["state"] for spare in status["spares"]]
            return status if ready and states == ["spare"] * spares else None

        return self.wait_until(settled, period=0.1)


class CheckedServer(Server):
    """A server for a `with` block that must end cleanly. If not, the end of its log is printed."""

    def __exit__(self, *exception: object) -> None:
        block_failed = isinstance(exception[1], Exception)
        try:
            # After a failure, SIGTERM would wait for the streams that are still open.
            code = self.stop(signal.SIGKILL if block_failed else signal.SIGTERM)
            if code != 0:
                print(*self.log.splitlines()[-40:], sep="\n", file=sys.stderr)
        finally:
            self.close()
        if code != 0 and exception[1] is None:
            raise RuntimeError(f"the server exited with {code}")


def serve(model: object, *arguments: object, binary: object = ROOT / "shardwell") -> Server:
    """Starts `shardwell serve` for a benchmark, and returns it once it is ready."""
    server = CheckedServer(binary, "serve", model, *arguments, timeout=BENCHMARK_TIMEOUT)
    try:
        server.wait_for_log("ready: ")
    except BaseException:
        server.close()
        raise
    return server


class OtherServer(Process):
    """Another project's HTTP server, which takes `--port`. It is ready once it is constructed."""

    def __init__(self, command: Sequence[object], ready_path: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([*command, "--port", port], timeout=BENCHMARK_TIMEOUT)
        try:
            self.wait_until(lambda: client.answers(self.url + ready_path), period=0.02)
        except BaseException:
            self.close()
            raise
