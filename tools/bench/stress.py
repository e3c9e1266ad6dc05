"""Mixes heavy loads with cancellations, killed workers and stops, and checks the server each round.

The server runs a dummy model under a data limit of 2 GiB and a limit of 1,024 files. The checks
cover its memory, its descriptors, its log, and its answers, which must equal those of an
undisturbed server. The seed decides every action, but not how the actions' threads interleave.
"""

import argparse
import contextlib
import dataclasses
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Optional

from bench.load.answers import Reference, describe
from bench.load.clients import TRANSPORTS, Client, Status
from bench.load.loads import LOADS, Load
from bench.load.target import MIB, Target
from bench.load.trial import Trial, summarize
from lib.server import DEFAULT_TIMEOUT, built_binary

# What may disturb a round. Under "stop" the server has all the time that it needs after SIGTERM.
# Under "cut" it has a second, and the clients that stall do not go on until it has ended.
DISTURBANCES = ("nothing", "cancel", "cancel", "kill", "kill", "stop", "cut")
SHUTDOWN_TIMEOUTS = {"stop": f"{DEFAULT_TIMEOUT:.0f}s", "cut": "1s"}
# These are the ways in which a stopping server may end a call.
STOPPED = (Status.UNAVAILABLE, Status.BROKEN)


@dataclass(frozen=True)
class Round:
    """All that the seed decides about one round."""

    # Each load's name and transport.
    loads: tuple[tuple[str, str], ...]
    disturbance: str
    # A kill or a stop comes after this many seconds, and cancellations within twice as many.
    delay: float
    # This decides which clients stream, and which cancel.
    seed: int

    def __str__(self) -> str:
        loads = ", ".join(f"{name} ({transport})" for name, transport in self.loads)
        event = f"{self.disturbance} at {self.delay:.2f} s"
        return loads if self.disturbance == "nothing" else f"{loads}; {event}"

    def load(self, scale: int) -> Load:
        rng = random.Random(self.seed)

        def vary(client: Client) -> Client:
            client = dataclasses.replace(client, stream=client.stream or rng.random() < 0.3)
            if rng.random() < (0 if self.disturbance == "nothing" else 0.1) or (
                self.disturbance == "cancel" and rng.random() < 0.5
            ):
                return dataclasses.replace(client, cancels_after=rng.uniform(0, 2 * self.delay))
            return client

        load = sum((LOADS[name](transport, scale) for name, transport in self.loads), Load())
        clients = [vary(client) for client in load.clients]
        rng.shuffle(clients)
        return dataclasses.replace(load, clients=tuple(clients))


def shuffled_forever(rng: random.Random, items: list[str]) -> Iterator[str]:
    """Yields all the items in a random order, again and again, so that a short run misses none."""
    while True:
        yield from rng.sample(items, len(items))


def plan(seed: int, count: int) -> list[Round]:
    """Returns a seed's first `count` rounds."""
    rng = random.Random(seed)
    names = shuffled_forever(rng, list(LOADS))
    disturbances = shuffled_forever(rng, list(DISTURBANCES))
    rounds = []
    for _ in range(count):
        # No load comes twice in a round, so the server has a connection for each gRPC client.
        loads = {next(names): rng.choice(TRANSPORTS) for _ in range(rng.randint(2, 4))}
        # The delays are from 0.03 to 2 seconds, and short ones are the likelier.
        delay = 2 ** rng.uniform(-5, 1)
        rounds.append(Round(tuple(loads.items()), next(disturbances), delay, rng.getrandbits(32)))
    return rounds


def stop_faults(target: Target, trial: Trial, patient: bool) -> Iterator[str]:
    """Stops the server under the trial's load, and yields what goes wrong."""
    trial.end_probes()
    yield from trial.memory_faults()
    crowd = trial.crowd
    # Once a later connection has been answered, the server has read these calls' headers.
    accepted = [call for call in crowd.calls if call.headers_sent]
    target.get("/health")
    target.server.process.send_signal(signal.SIGTERM)
    if not patient:
        target.server.process.wait(DEFAULT_TIMEOUT)
    crowd.finish()
    if code := target.wait_for_exit():
        yield f"a failed stop: the exit code is {code}\n{target.server.log[-1000:]}"
    for call in crowd.calls:
        # gRPC itself cancels a call that arrives just as its server closes.
        if call.status == Status.CANCELLED and call.client.cancels_after is None and not call.begun:
            call.status = Status.UNAVAILABLE
    yield from trial.client_faults(excused=STOPPED)
    yield from trial.log_faults(complete=not crowd.load.blocks_log)
    if patient:
        for call in crowd.calls:
            if call.begun and call.status in STOPPED:
                yield f"a cut though there was time: {describe(call)}"
        for call in accepted:
            if call.status in STOPPED and not call.begun:
                yield f"no answer though there was time: {describe(call)}"
        if cuts := [line for line in target.logged_requests(0) if line.get("cause") == "cut"]:
            yield f"a cut though there was time: the log has {cuts[0]}"


def run_round(target: Target, reference: Reference, planned: Round) -> list[str]:
    """Runs one round, prints how it went, and returns its faults."""
    worker = target.worker_pid()
    with Trial(target, reference, planned.load(target.scale)) as trial:
        time.sleep(planned.delay)
        if planned.disturbance in SHUTDOWN_TIMEOUTS and target.running:
            faults = list(stop_faults(target, trial, patient=planned.disturbance == "stop"))
        else:
            if planned.disturbance == "kill":
                os.kill(worker, signal.SIGKILL)
            faults = trial.finish()
        report = f"    {trial.summary()}; up to {trial.most_charged // MIB} MiB charged"
        if target.running:
            report += f"; {target.memory('VmHWM') // MIB} MiB resident at the peak"
        print(report, flush=True)
    return faults


def next_shutdown_timeout(rounds: list[Round]) -> Optional[str]:
    """Returns the --shutdown-timeout that the first stop among these rounds needs."""
    stops = (r.disturbance for r in rounds if r.disturbance in SHUTDOWN_TIMEOUTS)
    return SHUTDOWN_TIMEOUTS.get(next(stops, ""))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/stress", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=49, help="the last round to run")
    parser.add_argument("--first-round", type=int, default=1, help="to replay a failure sooner")
    parser.add_argument("--scale", type=int, default=8, help="divides the loads and the budget")
    parser.add_argument("--keep-going", action="store_true", help="go on after a round with faults")
    parser.add_argument("--binary", help="this tree's by default")
    args = parser.parse_args()
    if not 1 <= args.scale <= 16 or not 1 <= args.first_round <= args.rounds:
        parser.error("--scale must be from 1 to 16, and --first-round from 1 to --rounds")
    binary = args.binary or built_binary()
    rounds = plan(args.seed, args.rounds)
    failed = []
    with Target(binary, args.scale) as undisturbed, contextlib.ExitStack() as servers:
        reference = Reference(undisturbed)
        target = None
        for number in range(args.first_round, args.rounds + 1):
            if not target:
                timeout = next_shutdown_timeout(rounds[number - 1 :])
                target = servers.enter_context(Target(binary, args.scale, shutdown_timeout=timeout))
            print(f"round {number}: {rounds[number - 1]}", flush=True)
            faults = run_round(target, reference, rounds[number - 1])
            if faults or not target.running:
                servers.close()
                target = None
            if faults:
                print(summarize(faults), flush=True)
                failed.append(number)
                if not args.keep_going:
                    break
    if failed:
        sys.exit(f"tools/stress: with --seed {args.seed}, these rounds had faults: {failed}")
    print("no round had a fault")


if __name__ == "__main__":
    main()
