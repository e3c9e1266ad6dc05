"""What a client asks for, how it behaves, and what it sees, in the same terms on both APIs."""

import array
import contextlib
import enum
import hashlib
import operator
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Optional

TRANSPORTS = ("http", "grpc")


class Status(enum.Enum):
    """How a call ended. The first five are named after their gRPC codes, as in the server's log."""

    OK = enum.auto()
    INVALID_ARGUMENT = enum.auto()
    RESOURCE_EXHAUSTED = enum.auto()
    UNAVAILABLE = enum.auto()
    # The client gave up.
    CANCELLED = enum.auto()
    # The connection ended without an answer, or with a body that the client could see was partial.
    BROKEN = enum.auto()
    # Any other error, which no load deserves.
    OTHER = enum.auto()


@dataclass(frozen=True)
class Request:
    """A seeded request, whose answer is therefore always the same."""

    prompt: str
    # If set, the prompt is sent as a chat's only message.
    chat: bool = False
    n: int = 1
    max_tokens: int = 4
    seed: int = 1
    logprobs: Optional[int] = None
    # If set, each choice begins with the prompt and its logprobs.
    echo: bool = False
    truncate_prompt_tokens: Optional[int] = None
    priority: int = 0
    regex: Optional[str] = None
    # These two are JSON. A request that has tools must call one.
    schema: Optional[str] = None
    tools: Optional[str] = None

    @property
    def has_grammar(self) -> bool:
        return bool(self.regex or self.schema or self.tools)

    @property
    def returns_token_ids(self) -> bool:
        """Over HTTP, each choice would repeat the prompt's ids, so only short ones ask for ids."""
        return len(self.prompt) < 100

    def common_fields(self) -> dict[str, object]:
        """Returns the fields that both APIs spell alike."""
        names = ("n", "max_tokens", "seed", "truncate_prompt_tokens", "priority")
        fields = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return fields | {"temperature": 1, "ignore_eos": not self.has_grammar}


@dataclass(frozen=True)
class Client:
    """A request, and the manner in which it is sent and read."""

    request: Request
    transport: str = "http"
    stream: bool = False
    # How a server with room for the request may answer it.
    deserves: tuple[Status, ...] = (Status.OK,)
    # Until it is released, the client holds back the end of its upload, or leaves a stream unread.
    stalls_upload: bool = False
    stalls_reading: bool = False
    # These are in bytes a second.
    upload_rate: Optional[float] = None
    read_rate: Optional[float] = None
    # The client gives up after this many seconds.
    cancels_after: Optional[float] = None
    # The client sends the request this many times, one after another.
    repeats: int = 1


class Choice:
    """One choice of an answer. It compares equal however the answer was cut into messages."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        # The names and arguments of tool calls count as text.
        self.text = ""
        self.finish_reason = ""
        self.positions = 0
        self._logprobs = hashlib.sha256()

    def add_position(self, token: str, logprob: float, top: Iterable[tuple[str, float]]) -> None:
        """Adds the logprobs of one position: those of its own token, and of the likeliest ones."""
        # A completion has them in an object with no order, which also holds the chosen token. The
        # other forms are made to match that.
        entries = {token: logprob} | dict(top)
        names = sorted(entries)
        self.positions += 1
        self._logprobs.update("\0".join([token, *names]).encode())
        self._logprobs.update(array.array("f", [logprob, *map(entries.__getitem__, names)]))

    def add_ranked_position(self, token: str, logprob: float, top: list[tuple[str, float]]) -> None:
        """Does the same for a form that lists the likeliest first. Raises ValueError if not."""
        if top != sorted(top, key=operator.itemgetter(1), reverse=True):
            raise ValueError(f"the likeliest tokens are out of order: {top}")
        self.add_position(token, logprob, top)

    def copy(self) -> "Choice":
        other = Choice()
        vars(other).update(vars(self), tokens=list(self.tokens), _logprobs=self._logprobs.copy())
        return other

    def parts(self) -> dict[str, object]:
        """Returns all that must be equal between two runs, by name."""
        return {
            "tokens": self.tokens,
            "text": self.text,
            "finish reason": self.finish_reason,
            "logprobs": (self.positions, self._logprobs.digest()),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Choice) and self.parts() == other.parts()


# An answer's choices, by their index.
Answer = dict[int, Choice]


@dataclass
class Call:
    """One request of a client, and what has come of it so far."""

    client: Client
    request_id: str
    # This is None until the call has ended.
    status: Optional[Status] = None
    error: str = ""
    # Over HTTP, whether the request's headers have been sent.
    headers_sent: bool = False
    # Whether a successful answer has begun to arrive. An error may still end it.
    begun: bool = False
    # The answer as it arrived: pieces of an HTTP body, or gRPC messages. It is parsed only later,
    # since parsing would hold up the other clients' threads.
    received: list[bytes] = field(default_factory=list)


class Control:
    """Lets another thread release a client that stalls, or cancel it."""

    def __init__(self) -> None:
        self.released = threading.Event()
        self.cancelled = threading.Event()
        # The bytes that the client has uploaded. Over gRPC, only a slow link counts them.
        self.uploaded = 0
        self._lock = threading.Lock()
        self._abort: Optional[Callable[[], object]] = None

    def cancel(self) -> None:
        with self._lock:
            self.cancelled.set()
            if self._abort:
                self._abort()
        self.released.set()

    @contextlib.contextmanager
    def aborted_by(self, abort: Callable[[], object]) -> Iterator[None]:
        """Within the block, cancelling calls `abort`. So does entering it after a cancellation."""
        with self._lock:
            self._abort = abort
            if self.cancelled.is_set():
                abort()
        try:
            yield
        finally:
            with self._lock:
                self._abort = None


class Valve:
    """Limits one direction of a transfer to a rate, and may stall it until a release."""

    def __init__(
        self, control: Control, rate: Optional[float], stall_at: Optional[int] = None
    ) -> None:
        self._control = control
        self._rate = rate
        self._stall_at = stall_at
        self._passed = 0

    def room(self) -> int:
        """Returns the most bytes that may pass next, which is 0 during a stall."""
        piece = 1 << 14 if self._rate else 1 << 20
        if self._stall_at is None or self._control.released.is_set():
            return piece
        return min(piece, self._stall_at - self._passed)

    def passed(self, count: int) -> None:
        """Records that `count` bytes have passed, and sleeps for as long as they should take."""
        self._passed += count
        if self._rate:
            time.sleep(count / self._rate)


def upload_valve(client: Client, control: Control, size: int) -> Valve:
    """Returns the valve for an upload of `size` bytes. A stall comes late, where it costs most."""
    return Valve(control, client.upload_rate, size * 31 // 32 if client.stalls_upload else None)
