"""The stages that check and time what fine-tuning needs: adapters, new weights, and pooling."""

import itertools
import json
import math
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check import models, speed
from gpu_check.bundled_server import BundledServer
from gpu_check.checkpoint import Checkpoint
from gpu_check.host import Host
from gpu_check.random_weights import write_adapter, write_model
from gpu_check.report import Stage, require
from gpu_check.serving import Checks, checked_config

# The least cosine between an embedding and the CPU's.
MIN_COSINE = 0.999


def lora_flags(folders: Sequence[Path]) -> dict[str, object]:
    """Returns the flags that serve each of these adapters under the name of its folder."""
    return {"enable_lora": True, "lora_modules": [f"{path.name}={path}" for path in folders]}


class FineTuneChecks:
    """The checks of a dummy checkpoint with two adapters. Each returns its result, or raises."""

    def __init__(self, stage: Stage, host: Host) -> None:
        self._host = host
        self._config = checked_config(host, "")
        self._checks = Checks(stage, host, checkpoint=Checkpoint(host, self._config))
        # At this scale, an adapter changes a product by about a third.
        scale = 200 / math.sqrt(self._config["hidden_size"])
        self._flags = lora_flags(
            [
                write_adapter(
                    host.scratch / f"r{rank}", self._config, rank, "F32", seed=rank, scale=scale
                )
                for rank in (8, 24)
            ]
        )

    def _generate(self, server: BundledServer, **fields: object) -> object:
        """Returns the tokens and logprobs of a seeded request."""
        fields |= {"max_tokens": self._checks.new_tokens, "seed": 1, "logprobs": 0}
        return server.complete(self._checks.prompt[:140], **fields)["choices"]

    def adapter_logprobs(self) -> str:
        prompt = self._checks.prompt[:300]
        with self._checks.serve(1, **self._flags) as server:
            found = server.score(prompt, model="r24")
            server.require_features()
        with self._checks.checkpoint.serve_on_cpu(**self._flags) as cpu:
            wanted, base = cpu.score(prompt, model="r24"), cpu.score(prompt)
        error, effect = (
            statistics.fmean(abs(a - b) for a, b in zip(row, wanted)) for row in (found, base)
        )
        result = f"mean error {error:.4f} against the CPU; the adapter changes them by {effect:.4f}"
        require(error < min(self._checks.checkpoint.cpu_limit, effect / 4), result)
        return result

    def mixed_batches(self) -> str:
        names = [str(self._checks.folder), "r8", "r24"]
        with self._checks.serve(1, deterministic=True, enforce_eager=True, **self._flags) as server:
            alone = [self._generate(server, model=name) for name in names]
        require(alone[0] != alone[1] != alone[2], "the adapters change nothing")
        copies = 8 if self._host.on_real_gpu else 1
        with (
            self._checks.serve(1, deterministic=True, **self._flags) as server,
            ThreadPoolExecutor(copies * len(names)) as pool,
        ):
            mixed = list(pool.map(lambda name: self._generate(server, model=name), copies * names))
            server.require_features()
        require(mixed == copies * alone, "a batch with other adapters changed the tokens")
        return f"{len(mixed)} streams at once get what each gets alone"

    def new_weights(self) -> str:
        old, new = (write_model(self._host.scratch / f"v{n}", self._config, n) for n in (1, 2))
        flags = {"deterministic": True, "kv_cache_memory_bytes": "1GiB", "enable_admin_api": True}
        with BundledServer(self._host, new, 0, **flags) as server:
            wanted = self._generate(server)
        with BundledServer(self._host, old, 0, **flags) as server:
            before = self._generate(server)
            require(before != wanted, "the two checkpoints give the same answer")
            server.post("/sleep", {})
            server.post("/wake_up", {})
            require(self._generate(server) == before, "a sleep changed the tokens")
            server.post("/update_weights_from_disk", {"model_path": str(new)})
            require(self._generate(server) == wanted, "a server that starts on them differs")
            server.require_features()
        return "same tokens after a sleep, and after an update those of a new server"

    def embeddings(self) -> str:
        def embed(server: BundledServer) -> list[list[float]]:
            inputs = [self._checks.prompt[:length] for length in (1, 20, 140)]
            answer = json.loads(server.post("/v1/embeddings", {"input": inputs}))
            return [entry["embedding"] for entry in answer["data"]]

        with self._checks.serve(1, runner="pooling") as server:
            found = embed(server)
            server.require_features()
        with self._checks.checkpoint.serve_on_cpu(runner="pooling") as cpu:
            wanted = embed(cpu)
        cosine = min(sum(a * b for a, b in zip(*pair)) for pair in zip(found, wanted))
        result = f"the least cosine with the CPU's is {cosine:.5f}"
        require(MIN_COSINE < cosine < 2 - MIN_COSINE, result)
        return result


def correctness(stage: Stage, host: Host) -> None:
    """Runs the stage `fine-tunes`."""
    checks = FineTuneChecks(stage, host)
    stage.run("an adapter's logprobs", checks.adapter_logprobs)
    stage.run("adapters in one batch", checks.mixed_batches)
    stage.run("sleep and new weights", checks.new_weights)
    stage.run("embeddings", checks.embeddings)


def stream_rate(host: Host, server: BundledServer, names: Sequence[str]) -> float:
    """Returns the output tokens a second of 16 streams, which share these models evenly."""
    streams, length = (16, 256) if host.on_real_gpu else (3, 4)
    seeds = itertools.count()

    def generate(name: str) -> None:
        prompt = models.prompt(speed.config_of(host), 32, next(seeds))
        server.complete(prompt, model=name, max_tokens=length, temperature=0)

    with ThreadPoolExecutor(streams) as pool:
        # The first round moves the adapters to the device, so only the second counts.
        for _ in range(2):
            start = time.perf_counter()
            list(pool.map(generate, itertools.islice(itertools.cycle(names), streams)))
    return streams * length / (time.perf_counter() - start)


def timings(stage: Stage, host: Host) -> None:
    """Runs the stage `lora-speed`, which times the 8B model with and without adapters."""
    folder, config = speed.folder_of(host), speed.config_of(host)
    adapters = [write_adapter(host.scratch / f"a{n}", config, 16, "F32", seed=n) for n in range(8)]
    check = "16 streams over 8 adapters of rank 16"
    with stage.attempt(check):
        with speed.serve(host, folder) as server:
            base = stream_rate(host, server, [str(folder)])
        with speed.serve(host, folder, **lora_flags(adapters)) as server:
            rate = stream_rate(host, server, [path.name for path in adapters])
            server.require_features()
        stage.record(check, f"{rate:.0f} tokens/s, {rate / base:.0%} of the base model's", "85%")
