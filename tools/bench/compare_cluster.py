"""Measures failover, a step's round trip, routing, and the cost of the coordinator's decisions."""

import argparse
import contextlib
import json
import os
import random
import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.benchmark import bazel_run, spread, tokens
from lib.client import Stream, generate_exactly
from lib.server import DEFAULT_MODEL, CheckedServer, Process, Server, built_binary, wait_for

STREAMS = 16
# The smallest model that two ranks can share. Its step is nearly all messages and waking threads.
NULL_MODEL = {
    "model_type": "llama",
    "vocab_size": 128,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 8192,
}


def prefill(server: Server, rng: random.Random, lengths: list[int], unsaved: list[int]) -> float:
    """Returns the seconds to compute the last `unsaved` tokens of prompts whose rest is cached."""
    prefixes = [tokens(rng, length - tail) for length, tail in zip(lengths, unsaved)]
    for stream in [Stream(server.url, prefix, max_tokens=1) for prefix in prefixes if prefix]:
        stream.result()
    start = time.monotonic()
    prompts = [prefix + tokens(rng, tail) for prefix, tail in zip(prefixes, unsaved)]
    for stream in [Stream(server.url, prompt, max_tokens=1) for prompt in prompts]:
        stream.result()
    return time.monotonic() - start


def interrupt(
    server: Server, rng: random.Random, how: signal.Signals
) -> tuple[float, float, float]:
    """Sends the signal `how` to a random rank while streams are open.

    Returns the seconds until the new epoch's first step, the seconds until every stream has gone
    on, and the seconds that an undisturbed server takes to prefill as many tokens as were lost.
    """
    before = server.wait_for_all_groups(spares=1)
    victim = rng.choice(before["groups"][0]["ranks"])["pid"]
    prompts = [tokens(rng, rng.randrange(130, 220)) for _ in range(STREAMS)]
    streams = [Stream(server.url, prompt, max_tokens=32) for prompt in prompts]
    wait_for(lambda: all(len(stream.tokens) >= 8 for stream in streams))
    log_start = len(server.log)
    fault_time = time.monotonic()
    os.kill(victim, how)
    server.wait_until(lambda: "group 0 is ready" in server.log[log_start:], period=0.001)
    ready = time.monotonic()
    if how == signal.SIGSTOP:
        os.kill(victim, signal.SIGCONT)
    for stream in streams:
        stream.result()
    pause = max(min(at for at in stream.times if at > ready) for stream in streams) - fault_time
    # What follows a stream's last whole block of 128 tokens is not in the store.
    lengths = [len(p) + sum(at < ready for at in s.times) for p, s in zip(prompts, streams)]
    unsaved = [(length - 1) % 128 + 1 for length in lengths]
    after = server.wait_for_all_groups(spares=1)
    recomputed = after["recomputed_tokens"] - before["recomputed_tokens"]
    if recomputed != sum(unsaved):
        print(f"  {recomputed} tokens were recomputed, and {sum(unsaved)} were past the last block")
    return ready - fault_time, pause, prefill(server, rng, lengths, unsaved)


def failover(args: argparse.Namespace, folder: Path) -> None:
    """Prints how long streams pause when a rank is killed or frozen, and there is a spare."""
    words = [
        args.model,
        "--tensor-parallel-size",
        2,
        "--spares",
        1,
        "--cache-store",
        folder,
    ]
    rng = random.Random(0)
    with CheckedServer(args.binary, "serve", *words) as server:
        for how in (signal.SIGKILL, signal.SIGSTOP):
            runs = [interrupt(server, rng, how) for _ in range(args.rounds)]
            steps, pauses, prefills = map(list, zip(*runs))
            ratios = [(pause - step) / alone for step, pause, alone in runs]
            print(f"{how.name}: the new epoch's first step after {spread(steps)} s")
            print(f"  every stream had gone on after {spread(pauses)} s")
            print(f"  the unsaved tokens take {spread(prefills)} s to prefill")
            print(f"  the rest of the pause is {spread(ratios)} of that", flush=True)


@contextlib.contextmanager
def null_server(
    args: argparse.Namespace, folder: Path, command: str, *flags: object
) -> Iterator[Server]:
    """Yields a ready server of NULL_MODEL. If `command` is `coordinator`, it gets two workers."""
    (folder / "config.json").write_text(json.dumps(NULL_MODEL))
    words = [folder, "--load-format", "dummy", "--cache-store", "none", *flags]
    with CheckedServer(args.binary, command, *words) as server, contextlib.ExitStack() as stack:
        if command == "coordinator":
            worker = ["worker", "--coordinator", server.cluster_address, "--processes", "2"]
            stack.enter_context(Process([args.binary, *worker]))
        server.wait_for_log("ready: ")
        yield server


def step_microseconds(server: Server, requests: int, length: int) -> float:
    """Returns the mean time of a step, over `requests` requests of `length` output tokens.

    A step is timed from when its plan is sent, or the step before it ends, until the last rank's
    result arrives.
    """
    before = server.status_json()["groups"][0]
    for _ in range(requests):
        generate_exactly(server.url, [1], length)
    after = server.status_json()["groups"][0]
    seconds, steps = (float(after[key] - before[key]) for key in ("step_seconds", "steps"))
    return 1e6 * seconds / steps


def step(args: argparse.Namespace, folder: Path) -> None:
    """Prints the overhead of a step, under `serve` and with workers that were started apart."""
    for command in ("serve", "coordinator"):
        with null_server(args, folder, command, "--tensor-parallel-size", 2) as server:
            alone = [step_microseconds(server, 500, 1) for _ in range(args.rounds)]
            paired = [step_microseconds(server, 10, 500) for _ in range(args.rounds)]
        print(f"{command}: a step's round trip at TP=2 takes {spread(alone, 0)} us")
        print(f"  with two in flight, one ends every {spread(paired, 0)} us", flush=True)


def routing(args: argparse.Namespace, folder: Path) -> None:
    """Prints the prefix hit rate of four groups, as a share of what one unlimited pool would get.

    32 users talk at once. Each has 3 conversations of 8 turns, and all share one system prompt.
    """
    system = tokens(random.Random(0), 256)

    def converse(user: int) -> int:
        """Runs one user's turns. Returns the tokens that one unlimited pool would have hit."""
        rng, best = random.Random(user + 1), 0
        for turn in range(24):
            if turn % 8 == 0:
                history = list(system)
            best += (len(history) - (turn % 8 > 0)) // 16 * 16
            history += tokens(rng, rng.randrange(20, 180))
            history += Stream(server.url, history, max_tokens=rng.randrange(20, 220)).result()[0]
        return best

    # At 128 bytes a token, a pool holds half of the conversations at their full length.
    with null_server(
        args, folder, "serve", "--data-parallel-size", 4, "--kv-cache-memory-bytes", "4MB"
    ) as server:
        with ThreadPoolExecutor(32) as pool:
            best = sum(pool.map(converse, range(32))) - len(system)
        status = server.status_json()
    shares = [
        f"{group['prompt_tokens'] / status['prompt_tokens']:.0%}" for group in status["groups"]
    ]
    pool_tokens = 16 * status["groups"][0]["pool"]["total_pages"]
    print(f"Routing: {status['radix_hit_tokens'] / best:.1%} of the best possible hit rate")
    print(f"  the groups took {', '.join(shares)}, with pools of {pool_tokens} tokens", flush=True)


def simulated(*_: object) -> None:
    """Runs the benchmark of the coordinator's decisions on a simulated cluster."""
    bazel_run("//coordinator/simulator:cluster_bench")


def main() -> None:
    parts = {part.__name__: part for part in (failover, step, routing, simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    args.binary = built_binary()
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](args, Path(folder))
