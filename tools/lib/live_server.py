"""A server whose log is followed, and streams whose tokens are timed. For soaks and benchmarks."""

import contextlib
import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Optional, TypeVar

from lib.serving import DIRECT, LISTENING, status_of

T = TypeVar("T")
# Only a hang takes this long.
PATIENCE = 300


def wait_for(what: str, condition: Callable[[], Optional[T]], period: float = 0.005) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(period)
    return value


class Server(contextlib.AbstractContextManager["Server"]):
    """`serve` or `coordinator`, on free ports."""

    def __init__(self, binary: str, *words: object) -> None:
        self._binary = binary
        self.lines: list[tuple[float, str]] = []  # Each with the time that it came.
        ports = ["--port", "0", "--grpc-port", "0", "--cluster-port", "0"]
        self._process = subprocess.Popen(
            [binary, *map(str, words), *ports], stderr=subprocess.PIPE, text=True
        )
        self._reader = threading.Thread(target=self._follow)
        self._reader.start()
        listening = self.wait_for_log(LISTENING)[1]
        self.url, self._address, self.cluster_address = listening.groups()

    def __exit__(self, kind: object, *_: object) -> None:
        self._process.kill() if kind else self._process.terminate()
        code = self._process.wait()
        self._reader.join()
        if kind or code != 0:
            print("".join(line for _, line in self.lines[-40:]))
        if not kind and code != 0:
            raise RuntimeError(f"the server exited with {code}")

    def _follow(self) -> None:
        assert self._process.stderr
        for line in self._process.stderr:
            self.lines.append((time.monotonic(), line))

    def wait_for_log(self, pattern: str, after: float = 0) -> "tuple[float, re.Match[str]]":
        def find() -> "Optional[tuple[float, re.Match[str]]]":
            ended = not self._reader.is_alive()
            for at, line in self.lines:
                if at > after and (match := re.search(pattern, line)):
                    return at, match
            if ended:
                raise RuntimeError("".join(line for _, line in self.lines))
            return None

        return wait_for(f"`{pattern}` in the log", find)

    def status(self) -> dict[str, Any]:
        return status_of(self._binary, self._address)

    def wait_until_whole(self, spares: int) -> dict[str, Any]:
        """Every group is ready, and so are this many spares."""

        def whole() -> Optional[dict[str, Any]]:
            status = self.status()
            ready = status["ready"] and all(group["state"] == "ready" for group in status["groups"])
            states = [spare["state"] for spare in status["spares"]]
            return status if ready and states == ["spare"] * spares else None

        return wait_for("the groups and spares", whole, 0.1)


class Stream(threading.Thread):
    """One completion, which starts at once."""

    def __init__(self, url: str, prompt: Sequence[int], **fields: object) -> None:
        super().__init__(daemon=True)
        self._url = url
        self._body = {"prompt": prompt, "stream": True, "return_token_ids": True} | fields
        self.tokens: list[int] = []
        self.times: list[float] = []  # By token.
        self.text = ""
        self.error: object = "it broke off"
        self.start()

    def run(self) -> None:
        body = json.dumps({"ignore_eos": True} | self._body).encode()
        try:
            with DIRECT.open(self._url + "/v1/completions", body, PATIENCE) as response:
                for line in response:
                    if line.startswith(b"data: [DONE]"):
                        self.error = None
                    elif line.startswith(b"data: {"):
                        self._take(json.loads(line[6:]))
        except (OSError, ValueError) as error:
            self.error = error

    def _take(self, event: dict[str, Any]) -> None:
        if "error" in event:
            raise ValueError(event["error"]["message"])
        for choice in event["choices"]:
            self.times += [time.monotonic()] * len(choice["token_ids"])
            self.tokens += choice["token_ids"]
            self.text += choice["text"]

    def result(self) -> tuple[list[int], str]:
        self.join()
        if self.error:
            raise RuntimeError(f"a stream failed after {len(self.tokens)} tokens: {self.error}")
        return self.tokens, self.text
