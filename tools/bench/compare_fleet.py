"""Measures what a prefill group does for decoding streams, and a prefix from another group."""

import argparse
import contextlib
import itertools
import os
import random
import statistics
import sys
import time
from collections.abc import Iterator

from bench.benchmark import spread, tokens
from lib.client import Stream
from lib.server import DEFAULT_MODEL, CheckedServer, Process, Server, built_binary, wait_for

LONG_PROMPT = 4096
STREAMS = 16
# Long prompts arrive at this share of the rate at which one group can compute them.
PREFILL_LOAD = 0.8


@contextlib.contextmanager
def two_groups(args: argparse.Namespace, *flags: object) -> Iterator[Server]:
    """Yields a server with no store, and two groups of one rank that have a core each."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores")
    words = ["--data-parallel-size", 2, "--cache-store", "none", "--kv-cache-memory-bytes", "1GiB"]
    with (
        CheckedServer(args.binary, "coordinator", args.model, *words, *flags) as server,
        contextlib.ExitStack() as workers,
    ):
        for core in cores[:2]:
            worker = ["worker", "--coordinator", server.cluster_address, "--threads", 1]
            workers.enter_context(Process(["taskset", "-c", core, args.binary, *worker]))
        server.wait_for_all_groups(spares=0)
        yield server


def first_token_seconds(server: Server, prompt: list[int]) -> float:
    start = time.monotonic()
    stream = Stream(server.url, prompt, max_tokens=1)
    stream.result()
    return stream.times[0] - start


def cancel(streams: list[Stream]) -> None:
    for stream in streams:
        stream.cancel()
    for stream in streams:
        stream.result()


def peer(args: argparse.Namespace) -> None:
    """Prints how soon a prompt's first token comes if it is computed, and if it is fetched.

    Each group runs one sequence, so a stream in the group that has the prompt sends the next
    request for it to the other. That stream goes on decoding while its group serves the blocks.
    """
    rng = random.Random(0)
    computed, fetched = [], []
    with two_groups(args, "--max-num-seqs", 1) as server:
        for _ in range(args.rounds):
            prompt = tokens(rng, LONG_PROMPT)
            computed.append(first_token_seconds(server, prompt))
            occupant = Stream(server.url, prompt, max_tokens=2000)
            # The prompt's last blocks reach the host tier a moment after its first token.
            while len(occupant.tokens) < 8 and occupant.is_alive():
                time.sleep(0.01)
            fetched.append(first_token_seconds(server, prompt))
            cancel([occupant])
        hits = server.status_json()["peer_hit_tokens"]
    if hits != args.rounds * (LONG_PROMPT - 1):
        sys.exit(f"only {hits} tokens came from the other group")
    ratios = [slow / quick for slow, quick in zip(computed, fetched)]
    print(f"A prompt of {LONG_PROMPT} tokens: first token after {spread(computed)} s if computed")
    print(
        f"  and after {spread(fetched, 3)} s from another group: {spread(ratios, 1)} times sooner"
    )


def under_long_prompts(args: argparse.Namespace, server: Server, period: float) -> float:
    """Prints the latencies while a long prompt arrives every `period` seconds.

    Returns the 99th percentile of the time between tokens, over all requests.
    """
    rng = random.Random(1)
    streams = [Stream(server.url, tokens(rng, 32), max_tokens=8000) for _ in range(STREAMS)]
    wait_for(lambda: all(stream.tokens for stream in streams))
    start = time.monotonic()
    arrivals = []
    for index in range(args.rounds):
        arrivals.append(
            (time.monotonic(), Stream(server.url, tokens(rng, LONG_PROMPT), max_tokens=32))
        )
        time.sleep(max(start + (index + 1) * period - time.monotonic(), 0))
    for _, request in arrivals:
        request.result()
    end = time.monotonic()
    if not all(stream.is_alive() for stream in streams):
        sys.exit("a stream ended before the measurement did")
    cancel(streams)
    gaps = [
        1000 * (later - earlier)
        for request in streams + [request for _, request in arrivals]
        for earlier, later in itertools.pairwise(request.times)
        if start <= earlier and later <= end
    ]
    median, p99 = (statistics.quantiles(gaps, n=100)[index] for index in (49, 98))
    waits = [request.times[0] - sent for sent, request in arrivals]
    print(f"  between tokens: median {median:.0f} ms, p99 {p99:.0f} ms, most {max(gaps):.0f} ms")
    print(f"  {len(gaps) / (end - start):.0f} tokens a second")
    print(f"  a long prompt's first token after {spread(waits)} s", flush=True)
    return p99


def prefill_groups(args: argparse.Namespace) -> None:
    """Compares two mixed groups with a prefill group and a decoding one, on equal arrivals."""
    with two_groups(args) as server:
        period = first_token_seconds(server, tokens(random.Random(0), LONG_PROMPT)) / PREFILL_LOAD
        print(f"Two mixed groups, with {STREAMS} streams and a long prompt every {period:.1f} s:")
        mixed = under_long_prompts(args, server, period)
    with two_groups(args, "--prefill-groups", 1) as server:
        print("One prefill group, and one that decodes:")
        apart = under_long_prompts(args, server, period)
        print(f"  {server.status_json()['handed_off_tokens']} tokens were handed off")
    print(f"The 99th percentile is {mixed / apart:.1f} times better with a prefill group")


def main() -> None:
    parts = {part.__name__: part for part in (peer, prefill_groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=7, help="the number of long prompts")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    args.binary = built_binary()
    for name in [args.only] if args.only else parts:
        parts[name](args)
