"""Runs the clients of a load against a server, each on a thread of its own."""

import contextlib
import itertools
import resource
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from bench.load import over_grpc, over_http
from bench.load.clients import Answer, Call, Client, Control
from bench.load.loads import Load, bystander
from bench.load.target import Target
from lib.server import BENCHMARK_TIMEOUT, DEFAULT_TIMEOUT

# Uploads that have not advanced for this many seconds are taken to have stalled.
QUIET_SECONDS = 0.3
# Stalled clients go on after this many seconds at the latest, which is well within the time for
# which the server lets a transfer stall.
LONGEST_STALL = 30.0
# A bystander rests for this many seconds between its streams.
BYSTANDER_PAUSE = 0.1

_call_numbers = itertools.count()


def new_call(client: Client) -> Call:
    return Call(client, request_id=f"call-{next(_call_numbers)}")


@contextlib.contextmanager
def connect(target: Target, client: Client, control: Control) -> Iterator[Callable[[Call], None]]:
    """Yields a function that makes a call of this client, and returns when the call has ended.

    A gRPC client connects now, and keeps its connection. An HTTP client makes one for each call.
    """
    address = target.address(client.transport)
    if client.transport == "http":
        yield lambda call: over_http.send(address, call, control)
    else:
        with over_grpc.connect(address, client, control) as channel:
            yield lambda call: over_grpc.send(channel, call, control)


def call_once(target: Target, client: Client) -> Call:
    """Makes one call on this thread, and returns it when it has ended."""
    call = new_call(client)
    with connect(target, client, Control()) as send:
        send(call)
    return call


def parse(call: Call) -> Answer:
    """Returns the answer of a call that succeeded. Raises ValueError if it is malformed."""
    return over_http.parse(call) if call.client.transport == "http" else over_grpc.parse(call)


class Caller(threading.Thread):
    """Makes one client's calls. It connects at once, and then waits for `go`."""

    def __init__(self, target: Target, client: Client, go: threading.Event) -> None:
        super().__init__(daemon=True)
        self._target = target
        self._go = go
        self.client = client
        self.control = Control()
        self.connected = threading.Event()
        self.calls: list[Call] = []
        self.start()

    def wants_another_call(self) -> bool:
        return len(self.calls) < self.client.repeats and not self.control.cancelled.is_set()

    def run(self) -> None:
        with connect(self._target, self.client, self.control) as send:
            self.connected.set()
            self._go.wait()
            timer = threading.Timer(self.client.cancels_after or 0, self.control.cancel)
            if self.client.cancels_after is not None:
                timer.start()
            while self.wants_another_call():
                self.calls.append(new_call(self.client))
                send(self.calls[-1])
            timer.cancel()


class Bystander(Caller):
    """Asks for the same stream again and again, until it is dismissed."""

    def __init__(self, target: Target, transport: str, go: threading.Event) -> None:
        self.dismissed = threading.Event()
        super().__init__(target, bystander(transport), go)

    def wants_another_call(self) -> bool:
        return not self.calls or not self.dismissed.wait(BYSTANDER_PAUSE)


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
        self._go = threading.Event()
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
        # Otherwise each thread would encode its own copy, and the calls would begin seconds apart.
        for client in load.clients:
            if client.transport == "http":
                over_http.encode(client.request, client.stream)
            else:
                over_grpc.encode(client.request)
        for transport in sorted({client.transport for client in load.clients}):
            self.bystanders.append(Bystander(target, transport, self._go))
        self.callers.extend(Caller(target, client, self._go) for client in load.clients)
        # A server at its limit closes new gRPC connections, so the clients' own come first.
        for caller in (*self.bystanders, *self.callers):
            caller.connected.wait(DEFAULT_TIMEOUT)
        self._conditions = self.enter_context(contextlib.ExitStack())
        if load.blocks_log:
            self._conditions.enter_context(target.log_blocked())
        for transport in load.idle_connections:
            # The server may turn a connection away.
            with contextlib.suppress(ConnectionError):
                self._conditions.enter_context(over_http.open_socket(target.address(transport)))
        self._go.set()

    def _cancel(self) -> None:
        for caller in self.bystanders:
            caller.dismissed.set()
        for anyone in (*self.callers, *self.bystanders):
            anyone.control.cancel()
        self._go.set()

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
            before, uploaded = uploaded, sum(caller.control.uploaded for caller in uploads)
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
