"""The loads that are timed, and how `shardwell bench` runs one."""

import json
import subprocess
import sys
import zlib
from dataclasses import dataclass, replace
from typing import Any

from lib.client import ANSWER_TIMEOUT, post

Report = dict[str, Any]  # What `shardwell bench --json` prints.


@dataclass(frozen=True)
class Load:
    """Concurrent streams of requests that have `input` and `output` tokens each."""

    streams: int
    input: int
    output: int
    repeats: int = 1  # The number of prompts that each stream sends.
    cached: bool = False  # Every round has the same prompt, which is computed beforehand.
    # If not 0, the requests are chats whose system prompt has this many words and is computed
    # beforehand.
    system: int = 0
    turns: int = 1

    @property
    def requests(self) -> int:
        return self.streams * self.repeats * self.turns

    @property
    def context(self) -> int:
        """The context length that one stream needs, with room for a chat's template."""
        tokens = self.system + self.turns * (self.input + self.output + 64)
        return -(-tokens // 256) * 256

    def rate(self, report: Report) -> float:
        """Returns the load's tokens a second.

        Those are prompt tokens for a prefill. For one stream's decoding, the prompt's time is left
        out.
        """
        if self.output == 1:
            return float(self.input * 1000 / report["mean_ttft_ms"])
        if self.streams == 1:
            return float(1000 / report["mean_tpot_ms"])
        return float(report["output_throughput"])


def output_of(*words: object) -> Report:
    """Runs a command, and returns the JSON that it prints. Exits if it fails."""
    command = list(map(str, words))
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return dict(json.loads(result.stdout))


@dataclass(frozen=True)
class Bench:
    """Runs loads against one server, with `shardwell bench`."""

    binary: str
    name: str
    url: str
    vocab_size: int
    has_slots: bool  # Whether the server keeps a separate cache for each stream, as llama.cpp does.

    def run(self, load: Load, round_: int, *more: str) -> Report:
        """Runs a load with the prompts of this round. `more` are further flags."""
        # A cached load takes the prompt of round 0 of the prefill load of its length, so that
        # prompt is computed only once.
        seed = zlib.crc32(f"{load.streams} {load.input} {0 if load.cached else round_}".encode())
        words: list[object] = [self.binary, "bench", "--json", "--disable-tqdm", *more]
        words += ["--base-url", self.url, "--vocab-size", self.vocab_size, "--seed", seed]
        words += ["--max-concurrency", load.streams, "--num-prompts", load.streams * load.repeats]
        words += ["--random-input-len", load.input, "--random-output-len", load.output]
        words += ["--request-timeout", f"{ANSWER_TIMEOUT:.0f}s"]
        if load.system:
            words += ["--endpoint", "/v1/chat/completions", "--num-turns", load.turns]
            words += ["--random-prefix-len", load.system, "--prefix-seed", 0]
        return output_of(*words)

    def prepare(self, load: Load) -> None:
        """Has the server compute the prompts that the load expects to be cached."""
        if load.cached:
            self.run(replace(load, output=1), 0)
        if load.system:
            first_slot = ["--extra-body", '{"id_slot": 0}'] * self.has_slots
            self.run(Load(1, 1, 1, system=load.system), 0, *first_slot)
            if self.has_slots:
                self._copy_first_slot(load.streams)

    def _copy_first_slot(self, slots: int) -> None:
        """Copies llama.cpp's slot 0 to the others, which is much faster than a prefill in each."""
        for slot in range(slots):
            url = f"{self.url}/slots/{slot}?action={'restore' if slot else 'save'}"
            try:
                post(url, {"filename": "first"})
            except OSError as error:
                sys.exit(f"{self.name} could not copy the system prompt: {url}: {error}")

    def measure(self, load: Load, round_: int) -> Report:
        """Runs a load, and exits if the server did other work than the load asks for."""
        report = self.run(load, round_)
        if difference := mismatch(load, report):
            sys.exit(f"{self.name} did other work than it was asked for: {difference}")
        return report


def mismatch(load: Load, report: Report) -> str:
    """Returns how the reported token counts differ from the load's, or "" if they do not."""
    inputs, cached, outputs = (report[f"{kind}_tokens"] for kind in ("input", "cached", "output"))
    asked = load.requests * (load.system + load.input)
    if report["requests_without_usage"]:
        return "it did not count its tokens"
    if outputs != load.requests * load.output:
        return f"{outputs} output tokens, not {load.requests * load.output}"
    if inputs < asked or (inputs > asked and not load.system):
        return f"{inputs} input tokens, not {asked}"
    if cached < 0.9 * load.requests * (load.input if load.cached else load.system):
        return f"only {cached} of {inputs} input tokens came from its cache"
    if load.output == 1 and cached > 0.01 * inputs:
        return f"{cached} of {inputs} input tokens came from its cache"
    return ""
