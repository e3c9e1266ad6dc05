"""A small random checkpoint, and what its logprobs should be."""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Optional

from gpu_check import models
from gpu_check.bundled_server import BundledServer
from gpu_check.host import Host
from gpu_check.report import require

# The limit on the mean logprob error against the CPU, whose activations are float32. bfloat16 costs
# these models about 0.01.
CPU_LIMIT = 0.05
# A fault in one stream, or in one part of a prompt, must not be lost in the mean of all. So the
# mean error of each span of 2 * SPAN tokens must also be within SPAN_FACTOR times the limit.
SPAN = 32
SPAN_FACTOR = 4


class Scored(NamedTuple):
    """A sequence, with the logprobs that a server gave for it."""

    tokens: list[int]
    # The logprobs of the last tokens: of all but the first, or of the generated ones.
    logprobs: list[float]


class Checkpoint:
    """A checkpoint with dummy weights, which shardwell's CPU backend scores.

    Every server of it gets `flags`. After `let_transformers_write`, transformers scores it instead.
    """

    def __init__(
        self, host: Host, config: dict[str, Any], flags: Optional[dict[str, object]] = None
    ) -> None:
        self._host = host
        self.config = config
        self.flags = flags or {}
        self.folder = models.write_folder(Path(tempfile.mkdtemp(dir=host.scratch)), config)
        # On a GPU, the prompt is long enough for attention to cut it into several splits.
        self.prompt = models.prompt(config, 1500 if host.on_real_gpu else 140, 0)
        self._prompt_scores: dict[str, Any] = {}
        self.load_format = "dummy"
        self.oracle = "the CPU"
        self.cpu_limit = CPU_LIMIT

    def let_transformers_write(self) -> None:
        """Has transformers make the weights. Raises Skip on a host without it."""
        self._prompt_scores = self._ask_transformers("checkpoint", [self.prompt])
        self.load_format = "auto"
        self.oracle = "transformers"

    def serve_on_cpu(self, **options: object) -> BundledServer:
        """Starts a server of the dummy weights on the CPU backend, with these further flags."""
        flags = self.flags | options
        return BundledServer(self._host, self.folder, 0, device="cpu", load_format="dummy", **flags)

    def _ask_transformers(self, command: str, sequences: list[list[int]]) -> dict[str, Any]:
        (self.folder / "sequences.json").write_text(json.dumps(sequences))
        return dict(self._host.oracle(command, self.folder, seconds=120))

    def _expected(self, sequences: list[list[int]]) -> tuple[list[list[float]], float]:
        """Returns each sequence's expected logprobs, and the limit on the mean error."""
        if self._prompt_scores:
            known = sequences == [self.prompt]
            scores = self._prompt_scores if known else self._ask_transformers("score", sequences)
            # The server must be about as close to transformers in float32 as transformers in
            # bfloat16 is.
            return scores["logprobs"], 1.5 * scores["bfloat16_error"]
        with self.serve_on_cpu() as cpu:
            return [cpu.score(sequence) for sequence in sequences], self.cpu_limit

    def verify(self, results: list[Scored]) -> str:
        """Returns a description of the logprobs' error, or raises Failure if it is too large.

        Call this with no server running, since transformers needs the GPU's memory.
        """
        expected, limit = self._expected([result.tokens for result in results])
        errors = [
            [abs(a - b) for a, b in zip(reversed(result.logprobs), reversed(wanted))]
            for result, wanted in zip(results, expected)
        ]
        mean = statistics.fmean(error for row in errors for error in row)
        # The spans overlap, so that the last is not too short to average.
        worst = max(
            statistics.fmean(row[at : at + 2 * SPAN])
            for row in errors
            for at in range(0, max(len(row) - SPAN, 1), SPAN)
        )
        found = f"mean error {mean:.4f} (limit {limit:.4f}), worst stretch {worst:.4f}"
        found += f", against {self.oracle}"
        require(mean < limit and worst < SPAN_FACTOR * limit, found)
        return found
