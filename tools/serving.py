"""A server on loopback, ours or not, for the benchmarks."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PATIENCE_SECONDS = 1800  # For a start, which may download a model, or for an answer.


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def server_process(command: list[str], ready_path: str) -> Iterator[tuple[str, int]]:
    """Runs `command --port PORT`, and yields its URL and pid once it is ready."""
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
            yield url, process.pid
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()
            process.wait()


@contextlib.contextmanager
def server(command: list[str], ready_path: str) -> Iterator[str]:
    with server_process(command, ready_path) as (url, _):
        yield url


def complete(url: str, prompt: list[int], tokens: int) -> None:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    request = urllib.request.Request(
        url + "/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
        usage = json.load(response)["usage"]
    if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
        sys.exit(f"{url} did other work than it was asked for: {usage}")
