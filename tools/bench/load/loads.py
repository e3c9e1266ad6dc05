"""The loads by which one client could hurt a server, or its other clients.

Each function makes its load for one transport. A `scale` of 1 gives the full sizes, and a larger
one divides them, for a server whose memory budget and context are divided alike.
"""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass

from bench.load.clients import Client, Request, Status
from bench.load.model import digits, prose

MB = 10**6
LONG_PROMPT_TOKENS = 128 << 10
COSTLY_REGEX = r"(\w+\s*){1,20}\."
INVALID = (Status.INVALID_ARGUMENT,)


def context_length(scale: int) -> int:
    """Returns the context that these loads need."""
    return LONG_PROMPT_TOKENS // scale + 1024


@dataclass(frozen=True)
class Load:
    """Clients that all start at once, and the conditions in which they run."""

    clients: tuple[Client, ...] = ()
    # The transports of connections that are opened before any call, and never used.
    idle_connections: tuple[str, ...] = ()
    # Whether the server's log goes unread while the clients run.
    blocks_log: bool = False

    def __add__(self, other: "Load") -> "Load":
        return Load(
            self.clients + other.clients,
            self.idle_connections + other.idle_connections,
            self.blocks_log or other.blocks_log,
        )


def bystander(transport: str) -> Client:
    """Returns an ordinary stream, which no load may change."""
    request = Request("Tell me a story", max_tokens=64, seed=7, logprobs=2)
    return Client(request, transport, stream=True)


def logprobs_request(tokens: int) -> Request:
    """Returns a short chat with the most choices and logprobs. 1,488 tokens is the limit."""
    return Request("Hello", chat=True, n=128, max_tokens=tokens, logprobs=20)


def oversized_request(scale: int) -> Request:
    """Returns a prompt that is just within the limit on a request, and far over any context."""
    return Request(prose(16 * MB // scale))


def answer_of_size(transport: str, size: int) -> Request:
    """Returns a request whose answer has roughly `size` bytes."""
    bytes_per_logprob = 70 if transport == "http" else 22
    return logprobs_request(max(1, size // (128 * 21 * bytes_per_logprob)))


def largest_request(transport: str, scale: int) -> Load:
    return Load((Client(logprobs_request(1488 // scale), transport),))


def long_prompts_with_many_choices(transport: str, scale: int) -> Load:
    """The prompts differ only at their ends, so that the worker computes most of them once."""
    prefix = digits(LONG_PROMPT_TOKENS // scale - 2)
    prompts = (f"{prefix}{number:02}" for number in range(16))
    requests = (Request(prompt, n=128, max_tokens=2, logprobs=0) for prompt in prompts)
    return Load(tuple(Client(request, transport) for request in requests))


def truncated_prompts(transport: str, scale: int) -> Load:
    request = Request(prose(2 * MB // scale), truncate_prompt_tokens=100, max_tokens=64, logprobs=0)
    return Load((Client(request, transport),) * 40)


def stalled_uploads(transport: str, scale: int) -> Load:
    client = Client(oversized_request(scale), transport, deserves=INVALID, stalls_upload=True)
    return Load((client,) * 100)


def unread_streams(transport: str, scale: int) -> Load:
    """Over HTTP, each stream stays just under the 64 MiB that a client may leave unread."""
    client = Client(logprobs_request(256 // scale), transport, stream=True, stalls_reading=True)
    return Load((client,) * 8)


def slow_readers(transport: str, scale: int) -> Load:
    whole = Client(answer_of_size(transport, 17 * MB // scale), transport, read_rate=MB)
    return Load((whole, dataclasses.replace(whole, stream=True)))


def steady_transfers(transport: str, scale: int) -> Load:
    """At full size, each outlasts the two minutes for which a transfer may stall."""
    rate = (128 << 10) * scale
    download = Client(answer_of_size(transport, 22 * MB // scale), transport, read_rate=rate)
    upload = Client(oversized_request(scale), transport, deserves=INVALID, upload_rate=rate * 0.9)
    return Load((download, upload))


def urgent_requests(transport: str, scale: int) -> Load:
    """Short requests, of a better and of an equal priority, beside a prefill and full seats."""
    short = Request("12345", priority=100)
    prefill = Request(digits(30_000 // scale), priority=100)
    seats = Request("Hello", n=128, max_tokens=256 // scale, priority=100)
    clients = [Client(request, transport) for request in (prefill, seats)]
    for request in (short, dataclasses.replace(short, priority=-100)):
        clients.append(Client(request, transport, repeats=8))
    return Load(tuple(clients))


def costly_regex(transport: str, scale: int) -> Load:
    """The server may refuse a grammar whose masks cost too much."""
    request = Request("Write a sentence.", max_tokens=max(4, 32 // scale), regex=COSTLY_REGEX)
    return Load((Client(request, transport, deserves=(Status.OK, *INVALID)),))


def oversized_prompts(transport: str, scale: int) -> Load:
    return Load((Client(oversized_request(scale), transport, deserves=INVALID),) * 8)


def object_schema(properties: int, prefix: str) -> dict[str, object]:
    names = [f"{prefix}{number}" for number in range(properties)]
    strings = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": strings, "required": names}


def tools_request(count: int, prefix: str) -> Request:
    functions = (
        {"name": f"{prefix}{number}", "parameters": object_schema(2, f"{prefix}{number}_")}
        for number in range(count)
    )
    tools = [{"type": "function", "function": function} for function in functions]
    return Request("Call a tool.", chat=True, max_tokens=16, tools=json.dumps(tools))


def large_grammars(transport: str, scale: int) -> Load:
    """Two requests are abandoned while their grammars compile, and others wait for theirs."""
    schema = json.dumps(object_schema(1000 // scale, "field"))
    tools = 1024 // scale
    return Load(
        (
            Client(tools_request(tools, "a"), transport, cancels_after=0.5 / scale),
            Client(tools_request(tools, "b"), transport, cancels_after=0.5 / scale),
            Client(tools_request(tools, "c"), transport),
            Client(Request("Fill this in.", max_tokens=16, schema=schema), transport),
            Client(Request("Pick one.", regex="yes|no"), transport, repeats=8),
        )
    )


def idle_connections(transport: str, scale: int) -> Load:
    """These outnumber the server's descriptors at any scale."""
    return Load((Client(Request("Hello"), transport),), idle_connections=(transport,) * 1100)


def unread_log(transport: str, scale: int) -> Load:
    """At any scale, the lines of these requests are more than a pipe holds."""
    client = Client(Request("Hello", max_tokens=1), transport, repeats=max(100, 1000 // scale))
    return Load((client,) * 4, blocks_log=True)


LOADS: dict[str, Callable[[str, int], Load]] = {
    make.__name__: make
    for make in (
        largest_request,
        long_prompts_with_many_choices,
        truncated_prompts,
        stalled_uploads,
        unread_streams,
        slow_readers,
        steady_transfers,
        urgent_requests,
        costly_regex,
        oversized_prompts,
        large_grammars,
        idle_connections,
        unread_log,
    )
}
