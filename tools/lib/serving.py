"""A server on loopback, ours or not, for the benchmarks."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PATIENCE_SECONDS = 1800  # For a start, which may download a model, or for an answer.
LISTENING = r"listening: (\S+), gRPC (\S+), workers (\S+)"


def built_binary() -> str:
    return subprocess.check_output([ROOT / "tools/build"], text=True).strip()


def status_of(binary: str, address: str) -> dict[str, Any]:
    words = [binary, "status", "--json", "--server", address]
    return dict(json.loads(subprocess.check_output(words)))


class Running(NamedTuple):
    url: str
    pid: int
    log: str  # Until it was ready.


class Ours(NamedTuple):
    url: str
    pid: int
    binary: str
    address: str  # For gRPC.

    def status(self) -> dict[str, Any]:
        return status_of(self.binary, self.address)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def server_process(command: list[str], ready_path: str) -> Iterator[Running]:
    """Runs `command --port PORT`, and yields it once it is ready."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                try:
                    DIRECT.open(url + ready_path, timeout=10).close()
                    break
                except OSError:
                    time.sleep(0.2)
            else:
                log.seek(0)
                sys.exit(f"{log.read()}\n{command[0]} did not start")
            # The server shares the file's offset, which must stay where it is.
            printed = os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0)
            yield Running(url, process.pid, printed.decode(errors="replace"))
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()
            process.wait()


@contextlib.contextmanager
def serve(*words: str, binary: str = str(ROOT / "shardwell")) -> Iterator[Ours]:
    """`shardwell serve`, on free ports."""
    command = [binary, "serve", *words, "--grpc-port", "0", "--cluster-port", "0"]
    with server_process(command, "/ready") as running:
        yield Ours(running.url, running.pid, binary, re.findall(LISTENING, running.log)[0][1])


def post(url: str, body: object) -> bytes:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
        return bytes(response.read())


def completion(url: str, body: object) -> dict[str, Any]:
    return dict(json.loads(post(url + "/v1/completions", body)))


def complete(url: str, prompt: list[int], tokens: int) -> None:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    usage = completion(url, body)["usage"]
    if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
        sys.exit(f"{url} did other work than it was asked for: {usage}")
