"""Measures what the same bits at every tensor-parallel size cost on a CPU.

The baseline is a build whose ranks add up partial products by an all-reduce, as that of commit
0e33c64 does. The two servers take turns, and are started again for each round. Each figure is the
time that this checkout takes, divided by the baseline's.
"""

import argparse
import contextlib
import math
import os
import random
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpu_check import models
from lib.client import generate_exactly
from lib.server import DEFAULT_MODEL, CheckedServer, Process, built_binary, flags

TURNS = 4
# These are the shapes of dummy models: two layers of Qwen3-30B-A3B, and two of Llama-3.1-8B. Their
# vocabularies are small, so that the layers take nearly all the time.
SHAPES = {
    "experts": models.QWEN_30B | {"num_hidden_layers": 2, "vocab_size": 2000},
    "8b": models.LLAMA_8B | {"num_hidden_layers": 2, "vocab_size": 2000},
}


class Case(NamedTuple):
    """A way to serve. `shape` names one of SHAPES, or is empty for --model."""

    ranks: int
    shape: str = ""
    flags: tuple[str, ...] = ()  # Both servers get these.
    own_flags: tuple[str, ...] = ()  # The baseline does not get these.
    network: bool = False


CASES = {
    "one-rank": Case(1),
    "two-ranks": Case(2),
    "int8": Case(2, flags=("--quantization", "int8")),
    "8b": Case(2, "8b"),
    "experts": Case(2, "experts"),
    "whole-experts": Case(2, "experts", own_flags=("--enable-expert-parallel",)),
    "network": Case(2, network=True),
    "network-8b": Case(2, "8b", network=True),
}
# Each load is a number of streams, and the tokens of each one's prompt and output.
LOADS = {"decode": (1, 1, 32), "decode x16": (16, 1, 8), "prefill": (1, 256, 1)}


@contextlib.contextmanager
def start(binary: str, model: object, case: Case, *words: str) -> Iterator[str]:
    """Yields the URL of a ready server, whose ranks divide the cores among them."""
    threads = max(1, len(os.sched_getaffinity(0)) // case.ranks)
    common = flags(
        tensor_parallel_size=case.ranks,
        cache_store="none",
        # The first turn touches all of so small a pool, so later turns have no page faults.
        kv_cache_memory_bytes="8MiB",
        max_model_len=300,
        load_format="dummy" if case.shape else None,
    )
    # The coordinator stops first, so that the workers have no group to keep serving.
    with (
        contextlib.ExitStack() as workers,
        CheckedServer(binary, "coordinator", model, *common, *case.flags, *words) as server,
    ):
        worker = flags(
            coordinator=server.cluster_address,
            device="cpu",
            threads=threads,
            no_shared_memory=case.network or None,
        )
        for _ in range(case.ranks):
            workers.enter_context(Process([binary, "worker", *worker]))
        server.wait_for_log("ready: ")
        yield server.url


def seconds_for(url: str, load: tuple[int, int, int], seed: str) -> float:
    """Returns how long a server takes for one load, whose prompts follow from `seed`."""
    streams, length, output = load
    rng = random.Random(seed)
    prompts = [rng.choices(range(300, 2000), k=length) for _ in range(streams)]
    with ThreadPoolExecutor(streams) as pool:
        began = time.perf_counter()
        list(pool.map(lambda prompt: generate_exactly(url, prompt, output), prompts))
        return time.perf_counter() - began


def one_round(args: argparse.Namespace, model: object, case: Case, number: int) -> dict[str, float]:
    """Returns each load's median ratio over the turns. A first turn warms the servers up."""
    builds = [(args.baseline, ()), (args.binary, case.own_flags)]
    ratios: dict[str, list[float]] = {name: [] for name in LOADS}
    with contextlib.ExitStack() as servers:
        urls = {
            i: servers.enter_context(start(builds[i][0], model, case, *builds[i][1]))
            for i in (number % 2, 1 - number % 2)
        }
        for turn in range(1 + TURNS):
            for name, load in LOADS.items():
                seed = f"{name} {number} {turn}"
                times = {i: seconds_for(urls[i], load, seed) for i in (turn % 2, 1 - turn % 2)}
                ratios[name].append(times[1] / times[0])
    return {name: statistics.median(values[1:]) for name, values in ratios.items()}


def summary(ratios: list[float]) -> str:
    """Formats the geometric mean of the rounds, and its standard error."""
    logs = [math.log(ratio) for ratio in ratios]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(statistics.mean(logs)):.3f} ± {error:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Cases: " + " ".join(CASES))
    parser.add_argument("baseline", help="the path of the other build")
    parser.add_argument("--binary", help="by default this checkout's is built")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", metavar="REGEX", default="", help="the cases that have a match")
    args = parser.parse_args()
    names = [name for name in CASES if re.search(args.only, name)]
    if not shutil.which(args.baseline):
        parser.error(f"{args.baseline} is not a program")
    if args.rounds < 2 or not names:
        parser.error("--rounds must be at least 2, and --only must match a case")
    args.binary = args.binary or built_binary()
    print("| Case |", " | ".join(LOADS), "|\n" + "|---" * (1 + len(LOADS)) + "|")
    for name in names:
        case = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            model = args.model
            if case.shape:
                model = models.write_folder(Path(folder), SHAPES[case.shape])
            rounds = [one_round(args, model, case, number) for number in range(args.rounds)]
        cells = [summary([result[load] for result in rounds]) for load in LOADS]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
