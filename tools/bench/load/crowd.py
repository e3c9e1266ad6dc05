"""Runs the clients of a load against a server, each on a thread of its own."""

import contextlib
import itertools
import resource
import threading
import time
from collections.abc import Iterable

from bench.load import over_grpc, over_http
from bench.load.clients import Answer, Call, Client, Control
from bench.load.loads import Load, bystander
from bench.load.target import Target
from lib.server import BENCHMARK_TIMEOUT, DEFAULT_TIMEOUT

# Uploads that have not advanced for this many seconds are taken to have stalled.
QUIET_SECONDS = 0.3
# Stalled clients go on after this many seconds at the latest, which is before the server may drop
# them.
LONGEST_STALL = 60.0
# A bystander rests for this many seconds between its streams.
BYSTANDER_PAUSE = 0.1

_call_numbers = itertools.count()


def new_call(client: Client) -> Call:
    return Call(client, request_id=f"call-{next(_call_numbers)}")


def send(target: Target, call: Call, control: Control) -> None:
    """Makes a call, and returns when it has ended."""
    transport = call.client.transport
    sender = over_http.send if transport == "http" else over_grpc.send
    sender(target.address(transport), call, control)


def parse(call: Call) -> Answer:
    """Returns the answer of a call that succeeded. Raises ValueError if it is malformed."""
    return over_http.parse(call) if call.client.transport == "http" else over_grpc.parse(call)


class Caller(threading.Thread):
    """Makes one client's calls. It starts at once."""

    def __init__(self, target: Target, client: Client) -> None:
        super().__init__(daemon=True)
        self._target = target
        self.client = client
        self.control = Control()
        self.calls: list[Call] = []
        self.start()

    def call(self) -> None:
        self.calls.append(new_call(self.client))
        send(self._target, self.calls[-1], self.control)

    def run(self) -> None:
        timer = threading.Timer(self.client.cancels_after or 0, self.control.cancel)
        if self.client.cancels_after is not None:
            timer.start()
        for _ in range(self.client.repeats):
            if not self.control.cancelled.is_set():
                self.call()
        timer.cancel()


class Bystander(Caller):
    """Asks for the same stream again and again, until it is dismissed."""

    def __init__(self, target: Target, transport: str) -> None:
        self.dismissed = threading.Event()
        super().__init__(target, bystander(transport))

    def run(self) -> None:
        self.call()
        while not self.dismissed.wait(BYSTANDER_PAUSE):
            self.call()


class Crowd(contextlib.ExitStack):
    """The clients of a load, with a bystander on each of their transports.

    They start on construction. Leaving the `with` block cancels any that have not finished.
    """

    def __init__(self, target: Target, load: Load) -> None:
        super().__init__()
        self._target = target
        self.load = load
        self.bystanders: list[Bystander] = []
        self.callers: list[Caller] = []
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        target, load = self._target, self.load
        self.callback(self._cancel)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._conditions = self.enter_context(contextlib.ExitStack())
        if load.blocks_log:
            self._conditions.enter_context(target.log_blocked())
        for transport in load.idle_connections:
            # The server may turn a connection away.
            with contextlib.suppress(ConnectionError):
                self._conditions.enter_context(over_http.open_socket(target.address(transport)))
        for transport in sorted({client.transport for client in load.clients}):
            self.bystanders.append(Bystander(target, transport))
        self.callers.extend(Caller(target, client) for client in load.clients)

    def _cancel(self) -> None:
        for caller in self.bystanders:
            caller.dismissed.set()
        for anyone in (*self.callers, *self.bystanders):
            anyone.control.cancel()

    @property
    def calls(self) -> list[Call]:
        """The calls that have been made so far, the bystanders' too."""
        return [call for caller in (*self.callers, *self.bystanders) for call in caller.calls]

    def wait_for_stalls(self) -> None:
        """Waits until the server holds all that it will for the clients that stall."""
        uploads = [caller for caller in self.callers if caller.client.stalls_upload]
        readers = [caller for caller in self.callers if caller.client.stalls_reading]
        deadline = time.monotonic() + LONGEST_STALL
        uploaded = -1
        while (uploads or readers) and time.monotonic() < deadline:
            time.sleep(QUIET_SECONDS)
            before, uploaded = uploaded, sum(call.uploaded for one in uploads for call in one.calls)
            if uploaded == before and (not readers or self._has_generated(readers)):
                return

    def _has_generated(self, readers: list[Caller]) -> bool:
        """Returns whether these clients' streams have begun, and only bystanders still generate."""
        if any(r.is_alive() and not any(call.begun for call in r.calls) for r in readers):
            return False
        try:
            metrics = self._target.metrics()
        except OSError:
            return True
        sequences = metrics["num_requests_running"] + metrics["num_requests_waiting"]
        return sequences <= len(self.bystanders)

    def release(self) -> None:
        """Lets the clients that stall go on."""
        for caller in self.callers:
            caller.control.released.set()

    def finish(self) -> None:
        """Releases the clients, and waits for them. A call that hangs is left without a status."""
        timeout = BENCHMARK_TIMEOUT if self._target.scale == 1 else DEFAULT_TIMEOUT
        deadline = time.monotonic() + timeout

        def join(callers: Iterable[Caller]) -> None:
            for caller in callers:
                caller.join(max(0, deadline - time.monotonic()))

        self.release()
        join(self.callers)
        for caller in self.bystanders:
            caller.dismissed.set()
        join(self.bystanders)
        self._conditions.close()
