"""A small random checkpoint, and what its logprobs should be."""

import json
import statistics
from typing import Any, NamedTuple

from gpu_check import models
from gpu_check.bundled_server import BundledServer
from gpu_check.host import Host
from gpu_check.report import Stage, require

# Against the CPU, whose activations are float32. bfloat16 costs these models about 0.01.
CPU_LIMIT = 0.05
# A fault in one stream, or in one stretch of a prompt, must not drown in the mean of all.
STRETCH = 32
STRETCH_FACTOR = 4


class Scored(NamedTuple):
    tokens: list[int]
    logprobs: list[float]  # Of its last tokens.


class Checkpoint:
    """transformers makes and scores it. Without that, it has dummy weights, and the CPU scores."""

    def __init__(self, stage: Stage, host: Host, family: str, prompt_length: int) -> None:
        self._host = host
        config = models.CHECKED if host.real else models.TINY
        self.config = models.families(config)[family] if family else config
        self.folder = models.write_folder(host.scratch / f"model {family}", self.config)
        self.prompt = models.prompt(self.config, prompt_length, 0)
        self._prompt_scores: dict[str, Any] = {}
        with stage.attempt(f"{family}{', ' if family else ''}a checkpoint from transformers"):
            self._prompt_scores = self._ask_transformers("checkpoint", [self.prompt])
        self.load_format = "auto" if self._prompt_scores else "dummy"
        self.oracle = "transformers" if self._prompt_scores else "the CPU"

    def _ask_transformers(self, command: str, sequences: list[list[int]]) -> dict[str, Any]:
        (self.folder / "sequences.json").write_text(json.dumps(sequences))
        return dict(self._host.oracle(command, self.folder, seconds=120))

    def _expected(self, sequences: list[list[int]]) -> tuple[list[list[float]], float]:
        """Each sequence's logprobs, and the limit on the mean error."""
        if self._prompt_scores:
            known = sequences == [self.prompt]
            scores = self._prompt_scores if known else self._ask_transformers("score", sequences)
            # As close to transformers in float32 as its own bfloat16 is, give or take.
            return scores["logprobs"], 1.5 * scores["bfloat16_error"]
        with BundledServer(self._host, self.folder, device="cpu", load_format="dummy") as cpu:
            return [cpu.score(sequence) for sequence in sequences], CPU_LIMIT

    def verify(self, results: list[Scored]) -> str:
        """Call with no server running, since transformers needs the GPU's memory."""
        expected, limit = self._expected([result.tokens for result in results])
        errors = [
            [abs(a - b) for a, b in zip(reversed(result.logprobs), reversed(wanted))]
            for result, wanted in zip(results, expected)
        ]
        mean = statistics.fmean(error for row in errors for error in row)
        # The stretches overlap, so that the last is not too short to average.
        worst = max(
            statistics.fmean(row[at : at + 2 * STRETCH])
            for row in errors
            for at in range(0, max(len(row) - STRETCH, 1), STRETCH)
        )
        found = f"mean error {mean:.4f} (limit {limit:.4f}), worst stretch {worst:.4f}"
        found += f", against {self.oracle}"
        require(mean < limit and worst < STRETCH_FACTOR * limit, found)
        return found
