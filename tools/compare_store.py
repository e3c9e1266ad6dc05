"""Measures what the store gains and costs, in a directory. It needs only the standard library."""

import argparse
import contextlib
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from compare import DIRECT, ROOT, Workload, complete, free_port, measure, server

PROMPT_TOKENS = 4096
SERVING = Workload("Serving", streams=4, prompt_tokens=512, output_tokens=16)


@contextlib.contextmanager
def serve(args: argparse.Namespace, store: str) -> Iterator[tuple[str, int]]:
    """Yields its URL and its gRPC port, once it has answered a short request."""
    port = free_port()
    command = [str(ROOT / "shardwell"), "serve", args.model, "--cache-store", store]
    with server([*command, "--grpc-port", str(port), "--cluster-port", "0"], "/ready") as url:
        complete(url, [1, 2, 3], 2)
        yield url, port


def counters(port: int) -> Any:  # noqa: ANN401
    words = [str(ROOT / "shardwell"), "status", "--json", "--server", f"127.0.0.1:{port}"]
    status = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    return status["groups"][0]["ranks"][0]["store"]


def spread(values: list[float], digits: int = 2) -> str:
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def hash_rate() -> float:
    """Bytes a second on every core at once, from each core's own cache."""
    cores, chunk, chunks = len(os.sched_getaffinity(0)), os.urandom(256 << 10), 400
    with ThreadPoolExecutor(cores) as pool:
        start = time.perf_counter()
        list(pool.map(lambda _: [hashlib.sha256(chunk) for _ in range(chunks)], range(cores)))
        return cores * chunks * len(chunk) / (time.perf_counter() - start)


def first_token(url: str) -> tuple[float, int, list[int]]:
    """Seconds, cached tokens and the token."""
    prompt = random.Random(0).sample(range(300, 20000), PROMPT_TOKENS)
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "return_token_ids": True}
    start = time.perf_counter()
    with DIRECT.open(url + "/v1/completions", json.dumps(body).encode()) as response:
        answer = json.load(response)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return time.perf_counter() - start, cached, answer["choices"][0]["token_ids"]


def restart(args: argparse.Namespace, store: str) -> None:
    with serve(args, store) as (url, _):
        cold, _, token = first_token(url)
    times, rates, shares = [], [], []
    for _ in range(args.rounds):
        with serve(args, store) as (url, port):
            before = hash_rate()
            seconds, *result = first_token(url)
            limit = (before + hash_rate()) / 2
            if result != [PROMPT_TOKENS - 1, token]:
                sys.exit(f"the restart gave {result}, and not a whole hit and {token}")
            seen = counters(port)
        times.append(seconds)
        rates.append(int(seen["read_bytes"]) / seen["restore_seconds"] / 1e9)
        shares.append(rates[-1] * 1e9 / limit)
    print(f"First token: {cold:.2f} s cold, {spread(times, 3)} s after a restart")
    print(f"  {spread([cold / seconds for seconds in times], 0)} times sooner")
    print(f"Restore: {spread(rates)} GB/s, {spread(shares)} of SHA-256 on all cores", flush=True)


def saving(args: argparse.Namespace, store: str) -> None:
    """The servers take turns. A turn ends when its blocks are written."""
    ratios = []
    with serve(args, "none") as (plain, _), serve(args, store) as (saver, port):
        for seed in range(2 * args.rounds + 1):
            rates = {}
            for url in (plain, saver)[:: 1 if seed % 2 else -1]:
                rates[url] = measure(url, SERVING, seed)
                if url == saver and int(counters(port)["saved"]) != 16 * (seed + 1):
                    sys.exit("saves outlasted their requests, so not all their cost was counted")
            ratios.append(rates[saver] / rates[plain])
    # The first turn fills memory that was never touched.
    print(f"Throughput while saving every block: {spread(ratios[1:], 3)} of none", flush=True)


def lookup(_: argparse.Namespace, store: str) -> None:
    words = ["run", "--noshow_progress", "--ui_event_filters=-info", "//cache_store:lookup_bench"]
    subprocess.run([ROOT / "tools/bazel", *words, "--", store], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (restart, saving, lookup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    parser.add_argument(
        "--under", help="the folder to make stores in; the temporary one by default"
    )
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory(dir=args.under) as store:
            parts[name](args, os.path.abspath(store))


if __name__ == "__main__":
    main()
