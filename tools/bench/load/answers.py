"""Checks what clients saw against an undisturbed server, and against the log."""

import collections
from collections.abc import Collection, Iterator
from typing import Any, Optional

from bench.load.clients import Answer, Call, Client, Request, Status
from bench.load.crowd import call_once, parse
from bench.load.target import Target


class Reference:
    """The answers of a server that gets one request at a time, and that nothing disturbs."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._answers: dict[Request, Optional[Answer]] = {}

    def answer(self, request: Request) -> Optional[Answer]:
        """Returns the answer to `request`, or None if the request is invalid."""
        if request not in self._answers:
            call = call_once(self._target, Client(request, "grpc"))
            if call.status not in (Status.OK, Status.INVALID_ARGUMENT):
                raise RuntimeError(f"the undisturbed server failed: {describe(call)}")
            self._answers[request] = parse(call) if call.status == Status.OK else None
        return self._answers[request]


def describe(call: Call) -> str:
    """Names a call and its end, for a report of a fault."""
    client, request = call.client, call.client.request
    manner = client.transport + (" stream" if client.stream else "")
    shape = f"{len(request.prompt)} bytes of prompt, n {request.n}, {request.max_tokens} tokens"
    status = call.status.name if call.status else "no end"
    received = f" after {sum(map(len, call.received))} bytes" if call.begun else ""
    return (
        f"{call.request_id} ({manner}, {shape}) got {status}{received} {call.error[:300]}".strip()
    )


def answer_faults(call: Call, reference: Reference) -> Iterator[str]:
    """Yields a fault if the answer of a call that succeeded is not the undisturbed server's."""
    try:
        answer = parse(call)
    except ValueError as error:
        yield f"a malformed answer: {describe(call)}: {error}"
        return
    expected = reference.answer(call.client.request)
    if expected is None:
        yield f"an answer to a request that is invalid: {describe(call)}"
    elif answer.keys() != expected.keys():
        yield f"missing or extra choices: {describe(call)}"
    elif answer != expected:
        index = next(index for index in expected if answer[index] != expected[index])
        parts, wanted = answer[index].parts(), expected[index].parts()
        differing = " and ".join(name for name in parts if parts[name] != wanted[name])
        yield f"a wrong answer: {describe(call)}, with other {differing} in choice {index}"


def call_faults(call: Call, reference: Reference, excused: Collection[Status]) -> Iterator[str]:
    """Yields a fault unless the call got what it deserves, or ended in an `excused` way."""
    client = call.client
    if call.status == Status.RESOURCE_EXHAUSTED and call.begun:
        yield f"a refusal of a request that was open: {describe(call)}"
    elif call.status == Status.CANCELLED and client.cancels_after is not None:
        return
    elif call.status not in (*client.deserves, *excused):
        yield f"an undeserved end: {describe(call)}"
    elif call.status == Status.OK:
        yield from answer_faults(call, reference)


def line_faults(call: Call, lines: list[dict[str, Any]], complete: bool) -> Iterator[str]:
    """Yields a fault if the log's `lines` about a call contradict what its client saw."""
    logged = [line["status"] for line in lines]
    if len(lines) > 1:
        yield f"several log lines: {describe(call)}, and the log has {logged}"
    elif call.status == Status.CANCELLED or call.client.cancels_after is not None:
        # The client and the server may each have been the first to end the call.
        return
    elif not lines:
        if complete and call.begun:
            yield f"no log line: {describe(call)}"
    elif call.status in (Status.UNAVAILABLE, Status.BROKEN):
        was_cut = (logged[0], lines[0].get("cause")) == ("UNAVAILABLE", "cut")
        if logged == ["OK"] or (call.begun and not was_cut):
            yield f"a cut that is not logged as one: {describe(call)}, and the log has {logged}"
    elif call.status and logged != [call.status.name]:
        yield f"another status in the log: {describe(call)}, and the log has {logged}"


def log_faults(calls: list[Call], lines: list[dict[str, Any]], complete: bool) -> Iterator[str]:
    """Yields each way in which the log's `request` lines contradict what the clients saw.

    `complete` says that the server has dropped no line.
    """
    lines_by_id = collections.defaultdict(list)
    for line in lines:
        lines_by_id[line.get("request_id")].append(line)
    for call in calls:
        yield from line_faults(call, lines_by_id[call.request_id], complete)
    # A request that is refused before it has been read has no id yet, so refusals are counted.
    for status in (Status.RESOURCE_EXHAUSTED, Status.INVALID_ARGUMENT):
        seen = sum(call.status == status for call in calls)
        logged = sum(line["status"] == status.name for line in lines)
        if complete and logged < seen:
            yield f"unlogged refusals: clients got {seen} of {status.name}, the log has {logged}"
