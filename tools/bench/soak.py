"""Injects a fault in every round, and checks that 16 seeded streams end as they do undisturbed.

The group has two ranks and a spare. Rounds go through every fault, phase and rank, in an order that
the seed decides. It needs only the standard library.
"""

import argparse
import contextlib
import itertools
import os
import random
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from bench import hosts
from lib.client import Stream
from lib.server import DEFAULT_MODEL, CheckedServer, Server, built_binary, wait_for

STREAMS = 16
OUTPUT_TOKENS = 24
# When the fault comes. For "loading", a rank is killed, and the fault hits the spare that replaces
# it.
PHASES = ["decode", "prefill", "loading", "idle"]
LOCAL_FAULTS = ["kill", "freeze"]
# A partition cuts a host off from everything. A split cuts it off only from the other workers.
NETWORK_FAULTS = ["partition", "split"]


def start_streams(server: Server, salt: str, **overrides: object) -> list[Stream]:
    """Starts the same requests every time. Some fill a block of the store, by prompt or output."""
    rng = random.Random(0)
    lengths = [140, 120, 115] + [rng.randrange(2, 40) for _ in range(STREAMS - 3)]
    fields = {"max_tokens": OUTPUT_TOKENS, "temperature": 0.9, "frequency_penalty": 0.3} | overrides
    return [
        Stream(server.url, rng.choices(range(20, 120), k=n), seed=seed, cache_salt=salt, **fields)
        for seed, n in enumerate(lengths)
    ]


class Soak(contextlib.ExitStack):
    """A cluster under test, with the outputs that it gives when nothing disturbs it."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._args = args
        self._rng = random.Random(args.seed)
        self._hosts: dict[str, hosts.Host] = {}

    def start(self) -> None:
        """Starts the cluster, and records the undisturbed outputs."""
        args = self._args
        words = [args.model, "--tensor-parallel-size", 2, "--heartbeat-timeout", args.heartbeat]
        words += ["--cache-store", self.enter_context(tempfile.TemporaryDirectory())]
        if args.hosts:
            os.environ["SHARDWELL_CLUSTER_TOKEN"] = secrets.token_hex(16)
            words += ["--host", hosts.GATEWAY, "--step-timeout", args.step_timeout]
            # A step of this size ends well within --step-timeout, on a slow machine too.
            words += ["--max-num-batched-tokens", 128]
            self.server = self.enter_context(CheckedServer(args.binary, "coordinator", *words))
            worker = ["worker", "--coordinator", self.server.cluster_address, "--processes", "1"]
            for number in range(3):
                host = self.enter_context(hosts.Host(number))
                host.start(args.binary, *worker, "--threads", "1")
                self._hosts[host.name] = host
        else:
            self.server = self.enter_context(
                CheckedServer(args.binary, "serve", *words, "--spares", 1)
            )
        self.server.wait_for_all_groups(spares=1)
        self._expected = [stream.result() for stream in start_streams(self.server, "undisturbed")]

    @contextlib.contextmanager
    def _inject(self, fault: str, worker: dict[str, Any]) -> Iterator[None]:
        """Injects a fault. On leaving, waits until the coordinator has acted, and then ends it."""
        log_start = len(self.server.log)
        reaction = rf"\(pid {worker['pid']} on .*(gone|fenced off)"
        with contextlib.ExitStack() as undo:
            if fault == "kill":
                os.kill(worker["pid"], signal.SIGKILL)
            elif fault == "freeze":
                os.kill(worker["pid"], signal.SIGSTOP)
                undo.callback(os.kill, worker["pid"], signal.SIGCONT)
            elif fault == "partition":
                undo.enter_context(self._hosts[worker["host"]].cut_off())
            else:
                host = self._hosts[worker["host"]]
                others = [other for other in self._hosts.values() if other is not host]
                undo.enter_context(host.cut_off_from(others))
                reaction = "group 0 is ready"
            yield
            self.server.wait_for_log(reaction, log_start)

    def _wait_for_phase(self, phase: str, streams: list[Stream]) -> None:
        """Returns at a random moment of `phase`."""
        if phase == "prefill":
            time.sleep(self._rng.uniform(0.02, 0.2))
        elif phase != "idle":
            wanted = self._rng.randrange(1, OUTPUT_TOKENS // 2)
            wait_for(lambda: all(len(s.tokens) >= wanted for s in streams))

    def round(self, number: int, fault: str, phase: str, rank: int) -> str:
        """Runs one round, and returns a summary. Raises if the cluster or a stream goes wrong."""
        before = self.server.wait_for_all_groups(spares=1)
        ranks = before["groups"][0]["ranks"]
        streams = [] if phase == "idle" else start_streams(self.server, str(number))
        self._wait_for_phase(phase, streams)
        interrupted = sum(len(stream.tokens) < OUTPUT_TOKENS for stream in streams)
        with contextlib.ExitStack() as faults:
            if phase == "loading":
                with self._inject("kill", ranks[rank]):
                    pass
            victim = before["spares"][0] if phase == "loading" else ranks[rank]
            faults.enter_context(self._inject(fault, victim))
            streams = streams or start_streams(self.server, str(number))
        differing = sum(s.result() != wanted for s, wanted in zip(streams, self._expected))
        if differing:
            raise RuntimeError(f"{differing} streams differ from the undisturbed run's")

        after = self.server.wait_for_all_groups(spares=1)
        alive = {worker["pid"] for worker in after["groups"][0]["ranks"] + after["spares"]}
        if ranks[1 - rank]["pid"] not in alive or (fault != "kill") != (victim["pid"] in alive):
            raise RuntimeError(f"the wrong processes are left: {after}")
        if after["recoveries"] == before["recoveries"]:
            raise RuntimeError("the group did not notice")
        return f"{interrupted} streams interrupted, epoch {after['groups'][0]['epoch']}"


def plan(args: argparse.Namespace) -> Iterator[tuple[str, str, int]]:
    """Yields each round's fault, phase and rank.

    The phases come in turn. So do the faults, shifted by one after each cycle of phases, so that
    every fault meets every phase.
    """
    rng = random.Random(args.seed)
    faults = args.fault or (NETWORK_FAULTS if args.hosts else []) + LOCAL_FAULTS
    for number in itertools.count():
        fault = faults[(number + number // len(PHASES)) % len(faults)]
        yield fault, PHASES[number % len(PHASES)], rng.randrange(2)


def new_parser(description: str, rounds: int) -> argparse.ArgumentParser:
    """Returns a parser with the flags that every soak has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--heartbeat", default="2s", help="the server's --heartbeat-timeout")
    parser.add_argument("--binary", help="this tree's by default")
    return parser


def main() -> None:
    parser = new_parser(__doc__, rounds=100)
    parser.add_argument("--hosts", action="store_true", help="a network namespace for each worker")
    parser.add_argument("--fault", action="append", choices=LOCAL_FAULTS + NETWORK_FAULTS)
    parser.add_argument("--step-timeout", default="8s", help="the server's, under --hosts")
    args = parser.parse_args()
    if not args.hosts and set(args.fault or []) & set(NETWORK_FAULTS):
        parser.error("that fault needs --hosts")
    if not args.binary:
        args.binary = built_binary()
        sys.argv += ["--binary", args.binary]
    if args.hosts:
        if hosts.INSIDE not in os.environ:
            # The hub cannot be reached from inside, so the model is fetched now.
            with CheckedServer(args.binary, "serve", args.model, "--cache-store", "none") as server:
                server.wait_for_log("ready: ")
        os.environ["HF_HUB_OFFLINE"] = "1"
        hosts.enter_private_network()
    with Soak(args) as soak:
        soak.start()
        for number, (fault, phase, rank) in zip(range(args.rounds), plan(args)):
            print(f"round {number + 1}: {fault}, {phase}, rank {rank}: ", end="", flush=True)
            print(soak.round(number, fault, phase, rank), flush=True)
    print(f"{args.rounds * STREAMS} streams, and each had the undisturbed run's tokens")
