"""Takes a group from 4 ranks to 3, to 2 and back in every round, under 16 seeded streams.

There is no spare. Each rank is lost by a kill or a freeze, and comes back as a new worker or by
thawing. The streams stay open for a whole round, and their tokens and logprobs must be those of a
server that nothing has disturbed. It needs only the standard library.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, Optional

from bench.soak import LOCAL_FAULTS, STREAMS, new_parser, start_streams
from lib.client import Stream
from lib.server import CheckedServer, Process, built_binary, flags

FULL_SIZE = 4
MIN_SIZE = 2
# At each size, every stream must get at least this many tokens.
TOKENS_AT_EACH_SIZE = 4


def longest_pause(streams: Sequence[Stream], since: float) -> float:
    """Returns the longest that a stream has waited for a token which arrived after `since`."""
    times = (list(stream.times) for stream in streams)
    return max(b - a for each in times for a, b in zip(each, each[1:]) if b > since)


class ShrinkSoak(contextlib.ExitStack):
    """A coordinator, and workers that no supervisor restarts."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._args = args
        self._rng = random.Random(args.seed)
        # The workers that the soak has not killed, by their pids.
        self._workers: dict[int, Process] = {}
        # The streams of the present round, and the server's count of tokens before they began.
        self._streams: list[Stream] = []
        self._earlier_tokens = 0
        # For each kind of change, the longest pause of a stream at each such change.
        self.pauses: dict[str, list[float]] = collections.defaultdict(list)

    def start(self) -> None:
        args = self._args
        words = flags(
            tensor_parallel_size=FULL_SIZE,
            min_tensor_parallel_size=MIN_SIZE,
            # Any other delay would double again and again, since the group keeps shrinking.
            grow_delay=0,
            heartbeat_timeout=args.heartbeat,
            cache_store=self.enter_context(tempfile.TemporaryDirectory()),
            max_num_seqs=STREAMS,
            kv_cache_memory_bytes="1GiB",
        )
        self.server = self.enter_context(
            CheckedServer(args.binary, "coordinator", args.model, *words)
        )
        for _ in range(FULL_SIZE):
            self._start_worker()
        self.server.wait_for_all_groups(spares=0)

    def _start_worker(self) -> None:
        words = flags(coordinator=self.server.cluster_address, threads=1)
        worker = Process([self._args.binary, "worker", *words])
        self.callback(worker.close)
        # Unlike the SIGTERM of `close`, this ends a frozen worker too, and waits for no stream.
        self.callback(worker.process.kill)
        self._workers[worker.process.pid] = worker

    def _status_at(self, size: int) -> Optional[dict[str, Any]]:
        """Returns the status if the group runs every stream on `size` ranks, with no spare."""
        for worker in self._workers.values():
            if (code := worker.process.poll()) is not None:
                raise RuntimeError(f"a worker exited with {code}:\n{worker.log}")
        for stream in self._streams:
            if not stream.is_alive():
                raise RuntimeError(f"a stream ended early: {stream.error or 'its context is full'}")
        status = self.server.status_json()
        (group,) = status["groups"]
        found = group["state"], group["size"], len(group["ranks"]), group["running"]
        return status if found == ("ready", size, size, STREAMS) and not status["spares"] else None

    def _serve_at(self, size: int) -> list[int]:
        """Waits until one epoch of `size` ranks has served every stream. Returns their pids."""
        while True:
            status = self.server.wait_until(lambda: self._status_at(size), period=0.02)
            # Tokens that were made before this epoch may still be on their way.
            made = status["generated_tokens"] - self._earlier_tokens
            self._wait_for_tokens(lambda counts, made=made: sum(counts) >= made)
            wanted = [len(stream.tokens) + TOKENS_AT_EACH_SIZE for stream in self._streams]
            self._wait_for_tokens(
                lambda counts, wanted=wanted: all(n >= w for n, w in zip(counts, wanted))
            )
            later = self._status_at(size)
            (group,) = status["groups"]
            if later and later["groups"][0]["epoch"] == group["epoch"]:
                return [rank["pid"] for rank in group["ranks"]]

    def _wait_for_tokens(self, are_enough: Callable[..., bool]) -> None:
        """Waits until the streams' counts of tokens are enough, or a stream has ended."""
        streams = self._streams
        self.server.wait_until(
            lambda: (
                are_enough([len(s.tokens) for s in streams])
                or not all(s.is_alive() for s in streams)
            )
        )

    def _change_size(self, kind: str, cause: Callable[[], None], size: int) -> list[int]:
        """Calls `cause`, which must bring the group to `size`. Returns the ranks' pids."""
        since = time.monotonic()
        cause()
        pids = self._serve_at(size)
        self.pauses[kind].append(longest_pause(self._streams, since))
        return pids

    def round(self, number: int, faults: Sequence[str]) -> list[Stream]:
        """Loses a rank to each of `faults`, and gets them back. Returns the cancelled streams."""
        self._earlier_tokens = self.server.status_json()["generated_tokens"]
        self._streams = start_streams(self.server, str(number), max_tokens=None, logprobs=1)
        pids = self._serve_at(FULL_SIZE)
        remedies: list[Callable[[], None]] = []
        for fault in faults:
            victim = self._rng.choice(pids)
            send = self._workers[victim].process.send_signal
            if fault == "kill":
                del self._workers[victim]
                inject = functools.partial(send, signal.SIGKILL)
                remedies.append(self._start_worker)
            else:
                inject = functools.partial(send, signal.SIGSTOP)
                remedies.append(functools.partial(send, signal.SIGCONT))
            pids = self._change_size(f"a shrink after a {fault}", inject, len(pids) - 1)
        for remedy in remedies:
            pids = self._change_size("a growth", remedy, len(pids) + 1)
        for stream in self._streams:
            stream.cancel()
        for stream in self._streams:
            stream.result()
        self.server.wait_until(self._is_idle, period=0.02)
        return self._streams

    def _is_idle(self) -> bool:
        status = self.server.status_json()
        (group,) = status["groups"]
        return not (status["unplaced"] or group["running"] or group["waiting"])


def compare_with_undisturbed_run(args: argparse.Namespace, rounds: list[list[Stream]]) -> None:
    """Raises unless each stream of each round begins as it does on a new server of one rank."""
    longest = max(len(stream.tokens) for streams in rounds for stream in streams)
    with CheckedServer(args.binary, "serve", args.model, "--cache-store", "none") as server:
        server.wait_for_log("ready: ")
        undisturbed = start_streams(server, "undisturbed", max_tokens=longest, logprobs=1)
        for stream in undisturbed:
            stream.result()
    for number, streams in enumerate(rounds, 1):
        for seed, (stream, plain) in enumerate(zip(streams, undisturbed)):
            count = len(stream.tokens)
            expected = plain.tokens[:count], plain.logprobs[:count]
            if (stream.tokens, stream.logprobs) != expected or len(stream.logprobs) != count:
                raise RuntimeError(f"in round {number}, the stream with seed {seed} differs")


def main() -> None:
    args = new_parser(__doc__, rounds=20).parse_args()
    args.binary = args.binary or built_binary()
    # The orders with both faults come first, so that even one round has both.
    orders = [*itertools.permutations(LOCAL_FAULTS), *((fault, fault) for fault in LOCAL_FAULTS)]
    rounds = []
    with ShrinkSoak(args) as soak:
        soak.start()
        for number, faults in zip(range(args.rounds), itertools.cycle(orders)):
            print(f"round {number + 1}: {', then '.join(faults)}: ", end="", flush=True)
            rounds.append(soak.round(number, faults))
            print(f"{sum(len(stream.tokens) for stream in rounds[-1])} tokens", flush=True)
        status = soak.server.status_json()
    compare_with_undisturbed_run(args, rounds)
    for kind, pauses in sorted(soak.pauses.items()):
        figures = f"median {statistics.median(pauses):.2f} s, worst {max(pauses):.2f} s"
        print(f"the longest pause of a stream at {kind}: {figures}, of {len(pauses)}")
    print(f"{status['resumed_tokens']} tokens resumed, {status['recomputed_tokens']} recomputed")
    print(f"{args.rounds * STREAMS} streams, and each had the undisturbed run's tokens")
