"""Watches a server from before a load until it is idle again, and reports what went wrong."""

import collections
import contextlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator

from bench.load.answers import Reference, call_faults, log_faults
from bench.load.clients import Status
from bench.load.crowd import Crowd
from bench.load.loads import Load
from bench.load.target import MIB, Target
from lib.server import wait_for

# The server has this many seconds to let go of what it held for a load, and to write its log.
SETTLE_TIMEOUT = 60.0
PROBE_PERIOD = 0.1


def allowed_growth(budget: int) -> int:
    """Returns how far the coordinator's resident memory may grow beyond its size at the start.

    Open answers may exceed the budget by half, and it counts neither the allocator's free memory
    nor the buffers of connections.
    """
    return 2 * budget + 64 * MIB


def lasting(faults: Callable[[], Iterable[str]]) -> list[str]:
    """Returns what `faults` still finds after SETTLE_TIMEOUT, or nothing once it finds nothing."""
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: not list(faults()), SETTLE_TIMEOUT, period=0.05)
        return []
    return list(faults())


def summarize(faults: list[str]) -> str:
    """Lists the first three faults of each kind. A fault names its kind before a colon."""
    kinds = collections.defaultdict(list)
    for fault in faults:
        kinds[fault.partition(":")[0]].append(fault)
    lines = []
    for alike in kinds.values():
        lines += alike[:3]
        if len(alike) > 3:
            lines.append(f"... and {len(alike) - 3} more of that kind")
    return "\n".join(lines)


class Trial(contextlib.ExitStack):
    """One load on an idle server, which starts on construction."""

    def __init__(self, target: Target, reference: Reference, load: Load) -> None:
        super().__init__()
        self._target = target
        self._reference = reference
        self._metrics_before = target.metrics()
        self._log_start = len(target.server.log)
        self._probe_faults: list[str] = []
        # The highest value of the budget's metric that a probe has seen.
        self.most_charged = 0
        self._probes_end = threading.Event()
        self._prober = threading.Thread(target=self._probe, daemon=True)
        self.crowd = self.enter_context(Crowd(target, load))
        self._prober.start()
        self.callback(self.end_probes)

    def _probe(self) -> None:
        while not self._probes_end.wait(PROBE_PERIOD):
            try:
                self._target.get("/health")
                charged = self._target.metrics().get("request_memory_bytes", 0)
                self.most_charged = max(self.most_charged, int(charged))
            except OSError as error:
                self._probe_faults.append(f"a failed probe: {error!r}")

    def end_probes(self) -> None:
        self._probes_end.set()
        self._prober.join()

    def summary(self) -> str:
        """Says how the calls ended, as in "12 OK, 3 RESOURCE_EXHAUSTED"."""
        ends = (call.status.name if call.status else "open" for call in self.crowd.calls)
        return ", ".join(f"{n} {end}" for end, n in collections.Counter(ends).most_common())

    def client_faults(self, excused: Collection[Status] = ()) -> Iterator[str]:
        """Yields what the clients and the probes saw go wrong. Calls may end in `excused` ways."""
        yield from self._probe_faults
        refusable = (Status.RESOURCE_EXHAUSTED, *excused)
        for caller in self.crowd.callers:
            for call in caller.calls:
                yield from call_faults(call, self._reference, refusable)
        # A part of the budget is kept for small requests. But a load that is scaled down has small
        # requests of its own, which may use that part up.
        for caller in self.crowd.bystanders:
            for call in caller.calls:
                allowed = excused if self._target.scale == 1 else refusable
                for fault in call_faults(call, self._reference, allowed):
                    yield f"for a bystander, {fault}"

    def memory_faults(self) -> Iterator[str]:
        """Yields a fault if the coordinator has ever held much more than its budget."""
        target = self._target
        growth = target.memory("VmHWM") - target.first_memory
        if growth > allowed_growth(target.budget) and not target.sanitized:
            yield f"too much memory: {growth // MIB} MiB, for a budget of {target.budget // MIB}"

    def log_faults(self, complete: bool) -> Iterator[str]:
        """Yields how the log contradicts the clients. It is `complete` if no line was dropped."""
        return log_faults(self.crowd.calls, self._target.logged_requests(self._log_start), complete)

    def _idle_faults(self) -> Iterator[str]:
        """Yields what the server has not yet let go of, counted or logged."""
        target, calls = self._target, self.crowd.calls
        if (descriptors := target.descriptors()) > target.first_descriptors:
            yield f"leaked descriptors: {descriptors}, against {target.first_descriptors} at first"
        before, now = collections.Counter(self._metrics_before), target.metrics()
        if sequences := now["num_requests_running"] + now["num_requests_waiting"]:
            yield f"sequences without clients: {sequences:.0f}"
        # Only the cache of grammars may keep a part of the budget.
        has_grammars = any(call.client.request.has_grammar for call in calls)
        kept = target.budget // 8 if has_grammars else before["request_memory_bytes"]
        if (charged := now["request_memory_bytes"]) > kept:
            yield f"a budget that is not given back: {charged:.0f} bytes are charged when idle"
        refused = [
            c for c in calls if c.status in (Status.RESOURCE_EXHAUSTED, Status.INVALID_ARGUMENT)
        ]
        counted = now["requests_refused_total"] - before["requests_refused_total"]
        if counted < len(refused):
            yield f"uncounted refusals: clients got {len(refused)}, the metric has {counted:.0f}"
        dropped = now["log_dropped_lines_total"] - before["log_dropped_lines_total"]
        if dropped and not self.crowd.load.blocks_log:
            yield f"dropped log lines: {dropped:.0f}, though the log was being read"
        yield from self.log_faults(complete=not dropped)

    def finish(self) -> list[str]:
        """Lets the load run to its end, and returns all faults. The server must stay up."""
        self.crowd.wait_for_stalls()
        self.crowd.finish()
        self.end_probes()
        server = self._target.server
        if not self._target.running:
            last_lines = "\n".join(server.log.splitlines()[-5:])
            return [f"the server died: its code is {server.process.returncode}\n{last_lines}"]
        return [*self.memory_faults(), *lasting(self._idle_faults), *self.client_faults()]
