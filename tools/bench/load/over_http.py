"""Makes a client's calls over HTTP. It needs only the standard library."""

import collections
import contextlib
import functools
import http.client
import json
import select
import socket
from typing import Any

from bench.load.clients import Answer, Call, Choice, Control, Request, Status, Valve, upload_valve
from lib.server import DEFAULT_TIMEOUT

# A 413 is not here, since the server must have room for any request of a load when it is idle.
STATUSES = {400: Status.INVALID_ARGUMENT, 429: Status.RESOURCE_EXHAUSTED, 503: Status.UNAVAILABLE}
# With so small a buffer, what a slow client has not read stays in the server.
SLOW_READER_BUFFER = 1 << 16


def open_socket(address: str, receive_buffer: int = 0) -> socket.socket:
    """Connects to HOST:PORT. A `receive_buffer` of 0 leaves its size to the kernel."""
    host, port = address.removeprefix("http://").rsplit(":", 1)
    connection = socket.socket()
    try:
        connection.settimeout(DEFAULT_TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect((host, int(port)))
    except OSError:
        connection.close()
        raise
    return connection


def shut_down(connection: socket.socket) -> None:
    """Ends a connection, and wakes any thread that waits for it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@functools.cache
def encode(request: Request, stream: bool) -> bytes:
    """Returns a request's body. Clients that send the same request share one copy."""
    body = request.common_fields() | {"stream": stream}
    body["return_token_ids"] = request.returns_token_ids
    if request.chat:
        body["messages"] = [{"role": "user", "content": request.prompt}]
        if request.logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": request.logprobs}
    else:
        body |= {"prompt": request.prompt, "logprobs": request.logprobs, "echo": request.echo}
    if request.regex:
        body["structured_outputs"] = {"regex": request.regex}
    if request.schema:
        body["structured_outputs"] = {"json": json.loads(request.schema)}
    if request.tools:
        body |= {"tools": json.loads(request.tools), "tool_choice": "required"}
    return json.dumps(body).encode()


def upload(connection: socket.socket, call: Call, control: Control) -> None:
    """Sends the request. As curl does, it stops early if the server answers before the end."""
    client = call.client
    body = memoryview(encode(client.request, client.stream))
    path = "/v1/chat/completions" if client.request.chat else "/v1/completions"
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: {call.request_id}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    )
    call.headers_sent = True
    valve = upload_valve(client, control, len(body))
    poller = select.poll()
    while body:
        room = valve.room()
        poller.register(connection, select.POLLIN | (select.POLLOUT if room else 0))
        # A stalled upload looks for its release ten times a second.
        events = poller.poll(DEFAULT_TIMEOUT * 1000 if room else 100)
        if events and events[0][1] != select.POLLOUT:
            return
        if room:
            sent = connection.send(body[:room])
            body = body[sent:]
            control.uploaded += sent
            valve.passed(sent)


def download(response: http.client.HTTPResponse, call: Call, control: Control) -> None:
    """Reads the answer, and sets the call's status. Raises if the body is incomplete."""
    response.begin()
    if response.status != 200:
        call.error = f"{response.status} {response.read().decode()}"
        call.status = STATUSES.get(response.status, Status.OTHER)
        return
    call.begun = True
    if call.client.stalls_reading:
        control.released.wait()
    valve = Valve(control, call.client.read_rate)
    while piece := response.read(valve.room()):
        call.received.append(piece)
        valve.passed(len(piece))
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)
    last_event = b"".join(call.received[-2:]).rpartition(b"data: ")[2]
    if call.client.stream and last_event.startswith(b'{"error"'):
        call.error = last_event.decode().strip()
        call.status = STATUSES.get(json.loads(last_event)["error"]["code"], Status.OTHER)
    else:
        call.status = Status.OK


def send(url: str, call: Call, control: Control) -> None:
    """Makes the call on a connection of its own, and returns when it has ended."""
    slow = call.client.stalls_reading or call.client.read_rate
    try:
        with (
            open_socket(url, SLOW_READER_BUFFER if slow else 0) as connection,
            control.aborted_by(lambda: shut_down(connection)),
            http.client.HTTPResponse(connection) as response,
        ):
            # A server that has refused the request may close the connection during the upload.
            with contextlib.suppress(ConnectionError):
                upload(connection, call, control)
            download(response, call, control)
    except (OSError, http.client.HTTPException) as error:
        call.error = repr(error)
        call.status = Status.CANCELLED if control.cancelled.is_set() else Status.BROKEN


def add_piece(choice: Choice, piece: dict[str, Any]) -> None:
    """Adds what a body or an event has of one choice, of a completion or of a chat."""
    choice.tokens += piece.get("token_ids", [])
    choice.finish_reason += piece["finish_reason"] or ""
    logprobs = piece["logprobs"] or collections.defaultdict(list)
    if "text" in piece:
        choice.text += piece["text"]
        columns = (logprobs[name] for name in ("tokens", "token_logprobs", "top_logprobs"))
        for token, logprob, top in zip(*columns):
            # The first token of an echoed prompt has no logprob.
            if top is not None:
                choice.add_position(token, logprob, top.items())
        return
    message = piece.get("message") or piece["delta"]
    choice.text += message.get("content") or ""
    for tool_call in message.get("tool_calls", []):
        choice.text += tool_call["function"].get("name", "") + tool_call["function"]["arguments"]
    for position in logprobs["content"]:
        choice.add_ranked_position(position["token"], position["logprob"], position["top_logprobs"])


def compact(fields: dict[str, Any]) -> object:
    """Turns each of a chat's `top_logprobs` into a pair. Millions of them would take gigabytes."""
    if "bytes" not in fields:
        return fields
    if bytes(fields["bytes"]) != fields["token"].encode():
        raise ValueError(f"a token's bytes are not its text: {fields}")
    return fields if "top_logprobs" in fields else (fields["token"], fields["logprob"])


def parse(call: Call) -> Answer:
    """Returns the answer of a call that succeeded. Raises ValueError if it is malformed."""
    documents = [b"".join(call.received)]
    if call.client.stream:
        *documents, done, rest = documents[0].split(b"\n\n")
        if (done, rest) != (b"data: [DONE]", b""):
            raise ValueError("the stream has neither [DONE] nor an error at its end")
    decoder = json.JSONDecoder(object_hook=compact if call.client.request.chat else None)
    answer: Answer = collections.defaultdict(Choice)
    for document in documents:
        for piece in decoder.decode(document.removeprefix(b"data: ").decode())["choices"]:
            add_piece(answer[piece["index"]], piece)
    return dict(answer)
