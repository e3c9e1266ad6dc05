"""Measures what the store gains and costs, in a directory. It needs only the standard library."""

import argparse
import contextlib
import hashlib
import math
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.benchmark import bazel_run, spread
from lib.client import completion, generate_exactly
from lib.server import DEFAULT_MODEL, Server, serve

PROMPT_TOKENS = 4096
TURN_STREAMS, TURN_PROMPT, TURN_OUTPUT = 2, 256, 16
# These turns are not timed. They fill the pool, whose memory has never been touched.
WARM_TURNS = 8


@contextlib.contextmanager
def warm_server(args: argparse.Namespace, store: str, *flags: str) -> Iterator[Server]:
    """Yields a server that has answered one short request."""
    with serve(args.model, "--cache-store", store, *flags) as server:
        generate_exactly(server.url, [1, 2, 3], 2)
        yield server


def serving_rate(url: str, seed: int) -> float:
    """Returns the output tokens a second of one turn of new prompts."""
    rng = random.Random(f"Serving {seed}")
    prompts = [rng.sample(range(300, 20000), TURN_PROMPT) for _ in range(TURN_STREAMS)]
    with ThreadPoolExecutor(TURN_STREAMS) as pool:
        start = time.perf_counter()
        list(pool.map(lambda prompt: generate_exactly(url, prompt, TURN_OUTPUT), prompts))
        return TURN_STREAMS * TURN_OUTPUT / (time.perf_counter() - start)


def store_counters(server: Server) -> dict[str, Any]:
    """Returns the store's counters, from the first rank."""
    return dict(server.status_json()["groups"][0]["ranks"][0]["store"])


def hash_rate() -> float:
    """Returns SHA-256's bytes a second on all cores at once, with the data in the CPU's cache."""
    cores, chunk, chunks = len(os.sched_getaffinity(0)), os.urandom(256 << 10), 400
    with ThreadPoolExecutor(cores) as pool:
        start = time.perf_counter()
        list(pool.map(lambda _: [hashlib.sha256(chunk) for _ in range(chunks)], range(cores)))
        return cores * chunks * len(chunk) / (time.perf_counter() - start)


def first_token(url: str, salt: str = "") -> tuple[float, int, list[int]]:
    """Sends the long prompt. Returns the seconds taken, the cached tokens, and the output."""
    prompt = random.Random(0).sample(range(300, 20000), PROMPT_TOKENS)
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "return_token_ids": True}
    body["cache_salt"] = salt
    start = time.perf_counter()
    answer = completion(url, body)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return time.perf_counter() - start, cached, answer["choices"][0]["token_ids"]


def restore(server: Server, salt: str, token: list[int]) -> tuple[float, float, float]:
    """Sends the long prompt, which must be a whole hit in the store and must give `token`.

    Returns the seconds to the first token, the restore's GB/s, and that as a share of hash_rate().
    """
    before, limit = store_counters(server), hash_rate()
    seconds, *result = first_token(server.url, salt)
    limit = (limit + hash_rate()) / 2
    after = store_counters(server)
    read, taken = (float(after[k]) - float(before[k]) for k in ("read_bytes", "restore_seconds"))
    if result != [PROMPT_TOKENS - 1, token] or read == 0:
        sys.exit(f"got {result} and read {read} bytes, and not a whole hit and {token}")
    return seconds, read / taken / 1e9, read / taken / limit


def restart(args: argparse.Namespace, store: str) -> None:
    """Prints how much sooner a stored prompt gives its first token than a cold one.

    The pool holds one prompt, so after the first restore, two prompts take turns in the same pages.
    """
    with warm_server(args, store) as server:
        colds = [first_token(server.url, salt) for salt in "ab"]
    cold, _, token = min(colds)
    fresh, used = [], []
    for _ in range(args.rounds):
        with warm_server(args, store, "--kv-cache-memory-bytes", args.pool) as server:
            fresh.append(restore(server, "a", token))
            used += [restore(server, salt, token) for salt in "ba"]
    print(f"First token: {cold:.2f} s cold")
    for name, runs in [("After a restart", fresh), ("Into used pages", used)]:
        times, rates, shares = map(list, zip(*runs))
        print(f"{name}: {spread(times, 3)} s, {spread([cold / t for t in times], 0)} times sooner")
        print(f"  {spread(rates)} GB/s, {spread(shares)} of SHA-256 on all cores", flush=True)


def saving(args: argparse.Namespace, store: str) -> None:
    """Prints what saving every block costs in throughput.

    A server with a store and one without take many short turns. All of a turn's blocks must be
    written within that turn.
    """
    ratios = []
    blocks = TURN_STREAMS * TURN_PROMPT // 128
    pool = "--kv-cache-memory-bytes", args.pool
    with warm_server(args, "none", *pool) as plain, warm_server(args, store, *pool) as saver:
        for seed in range(WARM_TURNS + 10 * args.rounds):
            rates = {}
            for server in (plain, saver)[:: 1 if seed % 2 else -1]:
                rates[server] = serving_rate(server.url, seed)
                if int(store_counters(saver)["saved"]) != blocks * (seed + (saver in rates)):
                    sys.exit("saves outlasted their requests, so not all their cost was counted")
            ratios.append(rates[saver] / rates[plain])
        seen = store_counters(saver)
    logs = [math.log(ratio) for ratio in ratios[WARM_TURNS:]]
    mean, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(len(logs))
    print(f"Throughput while saving every block: {mean:.3f} of none, standard error {error:.3f}")
    print(f"  {1000 * seen['save_seconds'] / int(seen['saved']):.1f} ms for each block", flush=True)


def lookup(_: argparse.Namespace, store: str) -> None:
    """Runs the benchmark of lookups in a store of many blocks."""
    bazel_run("//cache_store:lookup_bench", store)


def main() -> None:
    parts = {part.__name__: part for part in (restart, saving, lookup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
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
