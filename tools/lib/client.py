"""HTTP clients for the servers of server.py. They need only the standard library of Python 3.9."""

import json
import sys
import threading
import time
import urllib.request
from collections.abc import Sequence
from typing import Any

# This opener ignores any proxy that the environment names.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# The seconds that a whole answer may take, and that a stream may be silent.
ANSWER_TIMEOUT = 1800.0
STREAM_TIMEOUT = 300.0


def answers(url: str) -> bool:
    """Returns whether a GET succeeds."""
    try:
        DIRECT.open(url, timeout=10).close()
    except OSError:
        return False
    return True


def post(url: str, body: object, timeout: float = ANSWER_TIMEOUT) -> bytes:
    """Posts `body` as JSON, and returns the answer's body. An HTTP error raises OSError."""
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with DIRECT.open(request, timeout=timeout) as response:
        return bytes(response.read())


def completion(url: str, body: object, timeout: float = ANSWER_TIMEOUT) -> dict[str, Any]:
    """Returns the answer of /v1/completions on the server at `url`."""
    return dict(json.loads(post(url + "/v1/completions", body, timeout)))


def generate_exactly(url: str, prompt: list[int], tokens: int, **fields: object) -> None:
    """Generates this many greedy tokens, and exits if the server reports other counts."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    usage = completion(url, body | fields)["usage"]
    if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
        sys.exit(f"{url} did other work than it was asked for: {usage}")


class Stream(threading.Thread):
    """One streamed completion, which starts at once and is read on a thread of its own."""

    def __init__(self, url: str, prompt: Sequence[int], **fields: object) -> None:
        super().__init__(daemon=True)
        self._url = url
        self._body = {"prompt": prompt, "stream": True, "return_token_ids": True} | fields
        self.tokens: list[int] = []
        self.times: list[float] = []  # The time.monotonic() at which each token arrived.
        self.logprobs: list[float] = []  # Each token's own, if the request asks for logprobs.
        self.text = ""
        self._cancelled = False
        self.error: object = "it broke off"  # The stream's closing event clears this.
        self.start()

    def run(self) -> None:
        body = json.dumps({"ignore_eos": True} | self._body).encode()
        try:
            with DIRECT.open(self._url + "/v1/completions", body, STREAM_TIMEOUT) as response:
                for line in response:
                    if self._cancelled:
                        self.error = None
                        return
                    if line.startswith(b"data: [DONE]"):
                        self.error = None
                    elif line.startswith(b"data: {"):
                        self._add_event(json.loads(line.removeprefix(b"data: ")))
        except (OSError, ValueError) as error:
            self.error = error

    def _add_event(self, event: dict[str, Any]) -> None:
        if "error" in event:
            raise ValueError(event["error"]["message"])
        for choice in event["choices"]:
            self.times += [time.monotonic()] * len(choice["token_ids"])
            self.tokens += choice["token_ids"]
            self.text += choice["text"]
            if choice.get("logprobs"):
                self.logprobs += choice["logprobs"]["token_logprobs"]

    def cancel(self) -> None:
        """Has the stream close its connection, without an error, when its next line arrives."""
        self._cancelled = True

    def result(self) -> tuple[list[int], str]:
        """Waits for the stream to end, and returns its tokens and text. Raises if it failed."""
        self.join()
        if self.error:
            raise RuntimeError(f"a stream failed after {len(self.tokens)} tokens: {self.error}")
        return self.tokens, self.text
