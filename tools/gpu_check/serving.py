"""Whole servers on a small random checkpoint: its logits, promise 1, the store and a lost rank."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpu_check import models
from gpu_check.host import Host
from gpu_check.report import Stage, require
from gpu_check.server import Server

Outcome = tuple[list[int], list[float]]


class Checks:
    def __init__(self, stage: Stage, host: Host, family: str = "") -> None:
        self.stage = stage
        self.host = host
        self.config = models.CHECKED if host.real else models.TINY
        self.config = models.families(self.config)[family] if family else self.config
        self.name = f"{family}, " if family else ""
        self.folder = models.write_folder(host.scratch / f"model {family}", self.config)
        self.drafting: dict[str, object] = (
            {"method": "mtp"} if family else {"method": "ngram", "prompt_lookup_min": 1}
        )
        # On a GPU, past the edges of several splits.
        self.prompt = models.prompt(self.config, 1500 if host.real else 140, 0)
        self.new_tokens = 48 if host.real else 6
        # The second repeats itself, so that there are drafts.
        self.requests = [(self.prompt, 0.0), (self.prompt[:7] * 4, 0.0), (self.prompt[:45], 0.8)]
        self.expected: dict[str, Any] = {}
        self.options: dict[str, object] = {}  # For every server.
        with stage.attempt(f"{self.name}a checkpoint from transformers"):
            (self.folder / "prompt.json").write_text(json.dumps(self.prompt))
            self.expected = host.oracle("checkpoint", self.folder, seconds=120)

    def serve(self, ranks: int, **options: object) -> Server:
        weights = "auto" if self.expected else "dummy"
        own = {"load_format": weights, "max_model_len": 2048, "kv_cache_memory_bytes": "1GiB"}
        return Server(
            self.host, self.folder, ranks if ranks > 1 else 0, **own | self.options | options
        )

    def generate(self, server: Server, index: int, salt: str = "") -> tuple[Outcome, int]:
        """The outcome of a request, and its cached tokens."""
        prompt, temperature = self.requests[index % len(self.requests)]
        fields = {
            "temperature": temperature,
            "top_p": 0.9,
            "seed": 1,
            "logprobs": 0,
            "cache_salt": salt,
        }
        reply = server.complete(prompt, max_tokens=self.new_tokens, **fields)
        choice = reply["choices"][0]
        outcome = choice["token_ids"], choice["logprobs"]["token_logprobs"]
        require(len(outcome[0]) == len(outcome[1]) == self.new_tokens, "the output is short")
        return outcome, reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def logits(self, ranks: int) -> None:
        """As close to transformers in float32 as its own bfloat16 is, give or take."""
        check = f"{self.name}TP={ranks}: logprobs against transformers"
        with self.stage.attempt(check), self.serve(ranks) as server:
            tokens = self.generate(server, 0)[0][0]
            server.require_graphs()
            if not self.expected:
                self.stage.record(
                    check, f"made {len(tokens)} tokens, with no oracle to compare", status="skip"
                )
                return
            reply = server.complete(self.prompt, max_tokens=0, echo=True, logprobs=0)
            actual = reply["choices"][0]["logprobs"]["token_logprobs"][1:]
            require(len(actual) == len(self.expected["logprobs"]), "logprobs are missing")
            error = statistics.fmean(abs(a - b) for a, b in zip(actual, self.expected["logprobs"]))
            limit = 1.5 * self.expected["bfloat16_error"]
            self.stage.record(
                check,
                f"mean error {error:.4f}",
                f"under {limit:.4f}",
                "ok" if error < limit else "FAIL",
            )

    def same_tokens(self, ranks: int) -> None:
        store = {
            "cache_store": self.folder / f"store-{ranks}",
            "cache_restore_wait_ms": 60000,
        }
        count = len(self.requests)
        check = f"{self.name}TP={ranks}: same tokens"
        with self.stage.attempt(check):
            with self.serve(ranks, deterministic=True, enforce_eager=True, **store) as server:
                plain = [self.generate(server, i)[0] for i in range(count)]
                outcome, cached = self.generate(server, 0)
                require(cached > 0 and outcome == plain[0], "a hit in the pool changed them")
            drafts = json.dumps(self.drafting | {"adaptive": False})
            with self.serve(
                ranks,
                deterministic=True,
                max_num_batched_tokens=100,
                speculative_config=drafts,
                **store,
            ) as server:
                streams = count * (8 if self.host.real else 1)
                with ThreadPoolExecutor(streams) as pool:
                    together = list(
                        pool.map(lambda i: self.generate(server, i, f"{i}")[0], range(streams))
                    )
                differing = sum(outcome != plain[i % count] for i, outcome in enumerate(together))
                require(
                    not differing,
                    f"{differing} of {streams} differ in a batch, with graphs and drafts",
                )
                server.require_graphs()
                drafted = server.client("status")["drafted_tokens"]
                require(int(drafted) > 0, "nothing was drafted")
                self.stage.record(
                    check, f"{streams} streams at once, chunked, with {drafted} drafts"
                )
                check = f"{self.name}TP={ranks}: store round trip"
                with self.stage.attempt(check):
                    outcome, cached = self.generate(server, 0)
                    require(
                        cached == len(self.prompt) // 128 * 128, f"{cached} tokens were restored"
                    )
                    require(outcome == plain[0], "restored blocks changed the tokens")
                    self.stage.record(check, f"{cached} tokens restored, same tokens")

    def lost_rank(self) -> None:
        check = "TP=2: a rank killed while decoding"
        with self.stage.attempt(check), self.serve(2, deterministic=True) as server:
            fields = {"max_tokens": 400 if self.host.real else 60, "n": 2, "seed": 1}
            before = server.complete([1], **fields)["choices"]
            generated = server.client("status")["generated_tokens"]
            with ThreadPoolExecutor(1) as pool:
                hurt = pool.submit(server.complete, [1], **fields)
                while not hurt.done() and server.client("status")["generated_tokens"] == generated:
                    pass
                server.workers[1].kill()
                server.add_worker(1)
                require(hurt.result()["choices"] == before, "the tokens changed")
            require(server.client("status")["resumed_tokens"] > 0, "the request ended too soon")
            server.require_graphs()
            self.stage.record(check, "the request went on with a new rank, same tokens")


def one_rank(stage: Stage, host: Host) -> None:
    checks = Checks(stage, host)
    checks.logits(1)
    checks.same_tokens(1)
    checks.name, checks.options = "int8, ", {"quantization": "int8"}
    checks.same_tokens(1)


def several_ranks(stage: Stage, host: Host) -> None:
    """Only three ranks can show a sum in the wrong order."""
    checks = Checks(stage, host)
    checks.logits(2)
    checks.same_tokens(2)
    checks.lost_rank()
    checks.same_tokens(3)


def families(stage: Stage, host: Host) -> None:
    """K-only and window layers, experts, and MTP heads."""
    for family, ranks in (("Gemma 4", 1), ("Qwen3-MoE", 1), ("GLM-4.5", 2)):
        checks = Checks(stage, host, family)
        checks.logits(ranks)
        checks.same_tokens(ranks)
