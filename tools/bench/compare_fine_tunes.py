"""Measures what adapters cost, how soon new weights serve, and how fast run-batch is.

The model is a Llama with random weights. Only one server runs at a time, and the two sides of each
comparison take turns. Arguments after `--` go to every server.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.benchmark import spread, tokens
from gpu_check import models
from gpu_check.random_weights import SIZES, write_adapter, write_model
from lib.client import generate_exactly, post
from lib.server import Server, built_binary, flags, serve

SHAPES = {
    "tiny": models.TINY,
    "135m": models.shape(49152, 576, 1536, 30, 9, 3, 64),
    "1b": models.shape(128256, 2048, 8192, 16, 32, 8, 64),
    "8b": models.LLAMA_8B,
}
STREAMS, ADAPTERS, RANK = 16, 8, 16
PROMPT_TOKENS = 32
# The server's best throughput is the best of those at these numbers of streams.
CONCURRENCIES = [32, 128, 512]

# A round's figures, by the names of their rows in the report.
Figures = dict[str, float]


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Trials:
    """Each method that takes a round's number runs one round of a comparison."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self._args, self._scratch = args, scratch
        self._config = SHAPES[args.shape]
        self._seeds = itertools.count()
        self._rng = random.Random(0)
        self._model = scratch / "model"
        self._train()
        context = PROMPT_TOKENS + args.output_tokens
        self._flags = [*flags(cache_store="none", max_model_len=context), *args.server_flags]

    def _train(self) -> None:
        """Writes weights that no server has seen, which stay in the page cache."""
        write_model(self._model, self._config, next(self._seeds))
        os.sync()

    def _serve(self, *words: str) -> Server:
        return serve(self._model, *self._flags, *words, binary=self._args.binary)

    def _stream_rate(self, names: Sequence[str], *words: str) -> float:
        """Returns the output tokens a second of STREAMS streams, which share the models evenly."""
        with self._serve(*words) as server, ThreadPoolExecutor(STREAMS) as pool:

            def run(length: int) -> None:
                def stream(name: str, prompt: list[int]) -> None:
                    generate_exactly(server.url, prompt, length, model=name)

                prompts = [tokens(self._rng, PROMPT_TOKENS) for _ in range(STREAMS)]
                list(pool.map(stream, itertools.cycle(names), prompts))

            # This moves the adapters to the device.
            run(2)
            length = int(self._args.output_tokens)
            return STREAMS * length / timed(lambda: run(length))

    def _adapted_rate(self, dtype: str) -> float:
        folders = {f"{dtype}-{i}": self._scratch / f"{dtype}-{i}" for i in range(ADAPTERS)}
        for folder in folders.values():
            if not folder.exists():
                write_adapter(folder, self._config, RANK, dtype, next(self._seeds))
        modules = (f"{name}={folder}" for name, folder in folders.items())
        return self._stream_rate(list(folders), "--enable-lora", "--lora-modules", *modules)

    def adapters(self, number: int) -> Figures:
        # The base model runs between the two types of adapter.
        first, last = (list(SIZES)[i] for i in turns(number))
        rates = {first: self._adapted_rate(first)}
        base = self._stream_rate([str(self._model)])
        rates[last] = self._adapted_rate(last)
        figures = {"The base model, without --enable-lora: tokens a second": base}
        for dtype in SIZES:
            figures[f"{ADAPTERS} adapters in {dtype}: tokens a second"] = rates[dtype]
            figures[f"The share that {dtype} keeps, whose goal is at least 0.85"] = (
                rates[dtype] / base
            )
        return figures

    def weights(self, _: int) -> Figures:
        self._train()
        began = time.perf_counter()
        with self._serve("--enable-admin-api") as server:
            generate_exactly(server.url, [1], 1)
            start = time.perf_counter() - began

            def until_first_token(path: str, **body: str) -> float:
                seconds = timed(lambda: post(server.url + path, body))
                return seconds + timed(lambda: generate_exactly(server.url, [1], 1))

            post(server.url + "/sleep", {})
            wake = until_first_token("/wake_up")
            self._train()
            update = until_first_token("/update_weights_from_disk", model_path=str(self._model))
        return {
            "From starting a server to its first token: seconds": start,
            "From /wake_up to the first token: seconds": wake,
            "From /update_weights_from_disk to the first token: seconds": update,
            "An update over a start, whose goal is at most 1.5": update / start,
            "An update over a wake-up": update / wake,
        }

    def _best_server_rate(self) -> float:
        """Returns the most output tokens a second that `shardwell bench` gets over gRPC."""
        rates = []
        for streams in sorted({min(count, self._args.requests) for count in CONCURRENCIES}):
            # Like that of run-batch, each server is new.
            with self._serve("--disable-log-requests") as server:
                load = flags(
                    server=server.address,
                    max_concurrency=streams,
                    num_prompts=self._args.requests,
                    random_input_len=PROMPT_TOKENS,
                    random_output_len=self._args.output_tokens,
                )
                command = [self._args.binary, "bench", "--json", "--disable-tqdm", *load]
                rates.append(json.loads(subprocess.check_output(command))["output_throughput"])
        return float(max(rates))

    def _batch_rate(self) -> float:
        """Returns the rate in the last line of run-batch, which leaves out its server's start."""
        requests, results = self._scratch / "in.jsonl", self._scratch / "out.jsonl"
        fields = {"max_tokens": self._args.output_tokens, "temperature": 0, "ignore_eos": True}
        with requests.open("w") as file:
            for number in range(self._args.requests):
                body = {"prompt": tokens(self._rng, PROMPT_TOKENS), **fields}
                line = {"custom_id": str(number), "url": "/v1/completions", "body": body}
                print(json.dumps(line), file=file)
        results.unlink(missing_ok=True)
        words = ["run-batch", self._model, "-i", requests, "-o", results, *self._flags]
        run = subprocess.run([self._args.binary, *words], capture_output=True, text=True)
        if run.returncode != 0:
            raise SystemExit(run.stderr)
        return float(re.findall(r"([\d.]+) output tokens/s", run.stderr)[-1])

    def batch(self, number: int) -> Figures:
        rates = {i: (self._best_server_rate, self._batch_rate)[i]() for i in turns(number)}
        return {
            "The server's best: tokens a second": rates[0],
            "run-batch: tokens a second": rates[1],
            "Their ratio, whose goal is at least 0.95": rates[1] / rates[0],
        }


def turns(number: int) -> tuple[int, int]:
    """Returns the order of a comparison's two sides in a round."""
    return number % 2, 1 - number % 2


def main() -> None:
    comparisons = {"adapters": Trials.adapters, "weights": Trials.weights, "batch": Trials.batch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server_flags", nargs="*", help="such as: -- --device cuda")
    parser.add_argument("--binary", help="by default this checkout's is built")
    parser.add_argument("--shape", choices=SHAPES, default="135m")
    parser.add_argument("--only", choices=comparisons, nargs="+", default=list(comparisons))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--output-tokens", type=int, default=64, help="of each request")
    parser.add_argument("--requests", type=int, default=160, help="in the batch; a GPU needs more")
    args = parser.parse_args()
    if min(args.rounds, args.requests, args.output_tokens - 1) < 1:
        parser.error("--rounds and --requests must be at least 1, and --output-tokens at least 2")
    args.binary = args.binary or built_binary()
    print("| Figure | Median, and range |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        trials = Trials(args, Path(scratch))
        for name in args.only:
            rounds = [comparisons[name](trials, number) for number in range(args.rounds)]
            for row in rounds[0]:
                values = [figures[row] for figures in rounds]
                print(f"| {row} | {spread(values, 0 if min(values) > 100 else 2)} |", flush=True)
