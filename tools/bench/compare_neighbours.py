"""Measures how much a costly regular expression, or oversized prompts, slow another client.

docs/bench.md gives the method. It needs only the standard library.
"""

import argparse
import contextlib
import os
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.benchmark import spread
from bench.load import loads, over_http
from bench.load.clients import Call, Client, Control, Status
from lib import client
from lib.server import DEFAULT_MODEL, Server, built_binary, serve

TARGET = 0.7
ALONE, REGEX, OVERSIZED = "alone", "beside the regex", "beside 8 oversized prompts"
PROMPT = [100, 101, 102, 103]
TINY_REQUESTS = 5
# The neighbours run for this many seconds before anything is timed.
HEAD_START = 1.0


def pin(pid: int, cores: set[int]) -> None:
    """Confines every thread of a process, and those that they start, to `cores`."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def give_worker_a_core(server: Server) -> None:
    """Gives the worker the last core. The coordinator and this program share the others."""
    *others, last = sorted(os.sched_getaffinity(0))
    pin(server.wait_for_all_groups(spares=0)["groups"][0]["ranks"][0]["pid"], {last})
    for pid in (server.process.pid, os.getpid()):
        pin(pid, set(others))


@contextlib.contextmanager
def repeating(url: str, neighbours: Sequence[Client]) -> Iterator[list[Call]]:
    """Has each neighbour send its request again and again. Yields a list of the calls that end.

    On leaving, it waits for the open calls, so that none of their work is left in the server.
    """
    calls: list[Call] = []
    enough = threading.Event()

    def repeat(neighbour: Client) -> None:
        while not enough.is_set():
            call = Call(neighbour, request_id="neighbour")
            over_http.send(url, call, Control())
            calls.append(call)

    threads = [threading.Thread(target=repeat, args=[one], daemon=True) for one in neighbours]
    for thread in threads:
        thread.start()
    try:
        yield calls
    finally:
        enough.set()
    for thread in threads:
        thread.join()
    for call in calls:
        if call.status not in (*call.client.deserves, Status.RESOURCE_EXHAUSTED):
            raise RuntimeError(f"a neighbour's request ended in {call.status}: {call.error}")


def time_stream(url: str, tokens: int) -> tuple[float, list[int]]:
    """Returns a greedy stream's tokens a second, from its first token on, and its tokens."""
    stream = client.Stream(url, PROMPT, max_tokens=tokens, temperature=0)
    stream.result()
    later_tokens = sum(arrival > stream.times[0] for arrival in stream.times)
    return later_tokens / (stream.times[-1] - stream.times[0]), stream.tokens


def time_tiny_request(url: str) -> float:
    """Returns the milliseconds that one token takes, after a short text that must be tokenized."""
    start = time.monotonic()
    client.completion(url, {"prompt": "The capital of France is", "max_tokens": 1})
    return (time.monotonic() - start) * 1000


class Condition:
    """The neighbours of the timed stream, and what has been measured beside them."""

    def __init__(self, neighbours: Sequence[Client]) -> None:
        self._neighbours = neighbours
        self.speeds: list[float] = []
        self.waits: list[float] = []
        self.calls: list[Call] = []
        # The share of a core that this program took in each round.
        self.own_cpu: list[float] = []

    def measure(self, url: str, expected: list[int]) -> None:
        with repeating(url, self._neighbours) as calls:
            time.sleep(HEAD_START if self._neighbours else 0)
            start, cpu_start = time.monotonic(), time.process_time()
            speed, tokens = time_stream(url, len(expected))
            self.own_cpu.append((time.process_time() - cpu_start) / (time.monotonic() - start))
            self.waits += [time_tiny_request(url) for _ in range(TINY_REQUESTS)]
        if tokens != expected:
            raise RuntimeError("the neighbours changed the stream's tokens")
        self.speeds.append(speed)
        self.calls += calls

    def neighbours_got(self) -> str:
        statuses = sorted(call.status.name for call in self.calls if call.status)
        return ", ".join(f"{statuses.count(name)} {name}" for name in dict.fromkeys(statuses))


def print_table(conditions: dict[str, Condition]) -> None:
    print(
        f"| The stream | Tokens a second | Share of its speed alone (target {TARGET:.0%}) "
        "| A tiny request, ms | The neighbours got | This program's share of a core |"
    )
    print("|---" * 6 + "|")
    for name, condition in conditions.items():
        shares = [100 * a / b for a, b in zip(condition.speeds, conditions[ALONE].speeds)]
        verdict = "met" if statistics.median(shares) >= 100 * TARGET else "MISSED"
        cells = [name, spread(condition.speeds, 1)]
        cells.append("" if name == ALONE else f"{spread(shares, 0)} %, {verdict}")
        cells += [spread(condition.waits, 0), condition.neighbours_got()]
        cells.append(f"{statistics.median(condition.own_cpu):.0%}")
        print("| " + " | ".join(cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=256, help="the length of the timed stream")
    parser.add_argument("--no-pinning", action="store_true", help="let all share all the cores")
    parser.add_argument("--binary", help="this tree's by default")
    args, server_flags = parser.parse_known_args()
    if args.rounds < 1 or args.tokens < 2:
        parser.error("it takes at least one round, and two tokens")
    if not args.no_pinning and len(os.sched_getaffinity(0)) < 2:
        parser.error("the worker cannot have a core to itself; use two cores, or --no-pinning")
    conditions = {
        ALONE: Condition(()),
        REGEX: Condition(loads.costly_regex("http", scale=1).clients),
        OVERSIZED: Condition(loads.oversized_prompts("http", scale=1).clients),
    }
    words = ["--device", "cpu", "--threads", "1", "--cache-store", "none", *server_flags]
    with serve(args.model, *words, binary=args.binary or built_binary()) as server:
        if not args.no_pinning:
            give_worker_a_core(server)
        _, expected = time_stream(server.url, args.tokens)
        for number in range(args.rounds):
            for name, condition in conditions.items():
                condition.measure(server.url, expected)
                print(
                    f"round {number + 1}, {name}: {condition.speeds[-1]:.1f} tokens/s", flush=True
                )
    print_table(conditions)
