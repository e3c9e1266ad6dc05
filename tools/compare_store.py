"""Measures what the store gains and costs, in a directory. It needs only the standard library."""

import argparse
import contextlib
import hashlib
import json
import math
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

from serving import DIRECT, ROOT, complete, free_port, server

PROMPT_TOKENS = 4096
TURN_STREAMS, TURN_PROMPT, TURN_OUTPUT = 2, 256, 16
WARM_TURNS = 8  # They fill the pool, whose memory has never been touched.


@contextlib.contextmanager
def serve(args: argparse.Namespace, store: str, *flags: str) -> Iterator[tuple[str, int]]:
    """Yields its URL and its gRPC port, once it has answered a short request."""
    port = free_port()
    command = [str(ROOT / "shardwell"), "serve", args.model, "--cache-store", store, *flags]
    with server([*command, "--grpc-port", str(port), "--cluster-port", "0"], "/ready") as url:
        complete(url, [1, 2, 3], 2)
        yield url, port


def serving_rate(url: str, seed: int) -> float:
    """Output tokens a second, for one turn of new prompts."""
    rng = random.Random(f"Serving {seed}")
    prompts = [rng.sample(range(300, 20000), TURN_PROMPT) for _ in range(TURN_STREAMS)]
    with ThreadPoolExecutor(TURN_STREAMS) as pool:
        start = time.perf_counter()
        list(pool.map(lambda prompt: complete(url, prompt, TURN_OUTPUT), prompts))
        return TURN_STREAMS * TURN_OUTPUT / (time.perf_counter() - start)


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


def first_token(url: str, salt: str = "") -> tuple[float, int, list[int]]:
    """Seconds, cached tokens and the token."""
    prompt = random.Random(0).sample(range(300, 20000), PROMPT_TOKENS)
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "return_token_ids": True}
    body["cache_salt"] = salt
    start = time.perf_counter()
    with DIRECT.open(url + "/v1/completions", json.dumps(body).encode()) as response:
        answer = json.load(response)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return time.perf_counter() - start, cached, answer["choices"][0]["token_ids"]


def restore(url: str, port: int, salt: str, token: list[int]) -> tuple[float, float, float]:
    """Seconds to the first token, the restore's GB/s, and that as a share of the hashing rate."""
    before, limit = counters(port), hash_rate()
    seconds, *result = first_token(url, salt)
    limit = (limit + hash_rate()) / 2
    after = counters(port)
    read, taken = (float(after[k]) - float(before[k]) for k in ("read_bytes", "restore_seconds"))
    if result != [PROMPT_TOKENS - 1, token] or read == 0:
        sys.exit(f"got {result} and read {read} bytes, and not a whole hit and {token}")
    return seconds, read / taken / 1e9, read / taken / limit


def restart(args: argparse.Namespace, store: str) -> None:
    """The pool holds one prompt, so after the first, two prompts take turns in the same pages."""
    with serve(args, store) as (url, port):
        colds = [first_token(url, salt) for salt in "ab"]
    cold, _, token = min(colds)
    fresh, used = [], []
    for _ in range(args.rounds):
        with serve(args, store, "--kv-cache-memory-bytes", args.pool) as (url, port):
            fresh.append(restore(url, port, "a", token))
            used += [restore(url, port, salt, token) for salt in "ba"]
    print(f"First token: {cold:.2f} s cold")
    for name, runs in [("After a restart", fresh), ("Into used pages", used)]:
        times, rates, shares = map(list, zip(*runs))
        print(f"{name}: {spread(times, 3)} s, {spread([cold / t for t in times], 0)} times sooner")
        print(f"  {spread(rates)} GB/s, {spread(shares)} of SHA-256 on all cores", flush=True)


def saving(args: argparse.Namespace, store: str) -> None:
    """The servers take many short turns, in each of which all its blocks must be written."""
    ratios = []
    blocks = TURN_STREAMS * TURN_PROMPT // 128
    pool = "--kv-cache-memory-bytes", args.pool
    with serve(args, "none", *pool) as (plain, _), serve(args, store, *pool) as (saver, port):
        for seed in range(WARM_TURNS + 10 * args.rounds):
            rates = {}
            for url in (plain, saver)[:: 1 if seed % 2 else -1]:
                rates[url] = serving_rate(url, seed)
                if int(counters(port)["saved"]) != blocks * (seed + (saver in rates)):
                    sys.exit("saves outlasted their requests, so not all their cost was counted")
            ratios.append(rates[saver] / rates[plain])
        seen = counters(port)
    logs = [math.log(ratio) for ratio in ratios[WARM_TURNS:]]
    mean, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(len(logs))
    print(f"Throughput while saving every block: {mean:.3f} of none, standard error {error:.3f}")
    print(f"  {1000 * seen['save_seconds'] / int(seen['saved']):.1f} ms for each block", flush=True)


def lookup(_: argparse.Namespace, store: str) -> None:
    words = ["run", "--noshow_progress", "--ui_event_filters=-info", "//cache_store:lookup_bench"]
    subprocess.run([ROOT / "tools/bazel", *words, "--", store], check=True)


def main() -> None:
    parts = {part.__name__: part for part in (restart, saving, lookup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pool", default="96MB", help="a little over the KV of 4,096 tokens")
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
