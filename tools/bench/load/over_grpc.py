"""Makes a client's calls over gRPC. It needs grpcio, and the Python code of shardwell.proto."""

import collections
import contextlib
import functools
import socket
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import grpc
import shardwell_pb2 as pb

from bench.load.clients import (
    Answer,
    Call,
    Choice,
    Client,
    Control,
    Request,
    Status,
    Valve,
    upload_valve,
)
from bench.load.over_http import SLOW_READER_BUFFER, open_socket, shut_down
from lib.server import BENCHMARK_TIMEOUT, DEFAULT_TIMEOUT

SERVICE = "/shardwell.v1.Inference/"
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Each channel has a connection of its own, as separate clients would.
    ("grpc.use_local_subchannel_pool", 1),
    # The window stays small, so what a client has not read stays in the server.
    ("grpc.http2.bdp_probe", 0),
]


@functools.cache
def encode(request: Request) -> bytes:
    """Returns a request's message, without its id."""
    fields = request.common_fields() | {"logprobs": request.logprobs}
    if request.chat:
        chat: dict[str, object] = {"messages": [{"role": "user", "content": request.prompt}]}
        if request.tools:
            chat |= {"tools_json": request.tools, "tool_choice": pb.TOOL_CHOICE_REQUIRED}
        fields["chat"] = chat
    else:
        fields["prompt"] = request.prompt
    if request.echo:
        fields["prompt_logprobs"] = request.logprobs
    if request.regex or request.schema:
        fields["output_format"] = {"regex": request.regex, "json_schema": request.schema}
    return bytes(pb.GenerateRequest(**fields).SerializeToString())


@contextlib.contextmanager
def slow_link(address: str, client: Client, control: Control) -> Iterator[str]:
    """Yields the address of a loopback proxy for one connection, which has the client's valves.

    gRPC's own API can neither stall nor slow the transfer of a message.
    """
    ended = threading.Event()

    def forward_upload(near: socket.socket, far: socket.socket) -> None:
        valve = upload_valve(client, control, len(encode(client.request)))
        with contextlib.suppress(OSError):
            while not ended.is_set():
                if not valve.room():
                    control.released.wait(0.1)
                    continue
                if not (data := near.recv(valve.room())):
                    break
                far.sendall(data)
                control.uploaded += len(data)
                valve.passed(len(data))
            shut_down(far)
        # gRPC's client reports a closed connection only once its own write has ended.
        with contextlib.suppress(OSError):
            while near.recv(1 << 20):
                pass

    def serve(listener: socket.socket) -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as near:
            listener.close()
            with open_socket(address, SLOW_READER_BUFFER) as far:
                uploader = threading.Thread(target=forward_upload, args=(near, far), daemon=True)
                uploader.start()
                valve = Valve(control, client.read_rate)
                with contextlib.suppress(OSError):
                    while data := far.recv(valve.room()):
                        near.sendall(data)
                        valve.passed(len(data))
                # Closing at once could reset the connection before the client has read all of it.
                near.shutdown(socket.SHUT_WR)
                ended.wait()
                shut_down(near)
                uploader.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        # In a large buffer, the reply to a ping would wait behind a minute of a slow upload.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SLOW_READER_BUFFER)
        listener.settimeout(DEFAULT_TIMEOUT)
        proxy_address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        try:
            yield proxy_address
        finally:
            ended.set()
            shut_down(listener)


def exchange(channel: grpc.Channel, call: Call, control: Control) -> None:
    """Sends the request and reads the answer. Raises if the call fails or is cancelled."""
    client = call.client
    # Two messages that are joined parse as one.
    message = (
        encode(client.request) + pb.GenerateRequest(request_id=call.request_id).SerializeToString()
    )
    if not client.stream:
        future = channel.unary_unary(SERVICE + "Generate").future(message, BENCHMARK_TIMEOUT)
        with control.aborted_by(future.cancel):
            call.received.append(future.result())
        call.begun = True
        return
    stream = channel.unary_stream(SERVICE + "GenerateStream")(message, BENCHMARK_TIMEOUT)
    with control.aborted_by(stream.cancel):
        for response in stream:
            call.received.append(response)
            call.begun = True
            if client.stalls_reading:
                control.released.wait()


@contextlib.contextmanager
def connect(address: str, client: Client, control: Control) -> Iterator[grpc.Channel]:
    """Yields a channel for all of a client's calls, which has connected if the server let it."""
    with contextlib.ExitStack() as stack:
        if client.stalls_upload or client.upload_rate or client.read_rate:
            address = stack.enter_context(slow_link(address, client, control))
        channel = stack.enter_context(grpc.insecure_channel(address, CHANNEL_OPTIONS))
        # If this fails, then so will the client's calls, which say why.
        with contextlib.suppress(grpc.RpcError):
            channel.unary_unary(SERVICE + "GetModelInfo")(b"", DEFAULT_TIMEOUT)
        yield channel


def send(channel: grpc.Channel, call: Call, control: Control) -> None:
    """Makes the call, and returns when it has ended."""
    try:
        exchange(channel, call, control)
        call.status = Status.OK
    except grpc.FutureCancelledError:
        call.status = Status.CANCELLED
    except grpc.RpcError as error:
        call.error = f"{error.code().name} {error.details()}"
        call.status = Status.__members__.get(error.code().name, Status.OTHER)


def add_positions(choice: Choice, positions: Iterable[Any]) -> None:
    for position in positions:
        top = [(entry.token, entry.logprob) for entry in position.top]
        choice.add_ranked_position(position.chosen.token, position.chosen.logprob, top)


def parse(call: Call) -> Answer:
    """Returns the answer of a call that succeeded. Raises ValueError if it is malformed."""
    request = call.client.request
    prefix = Choice()
    prefix.text = request.prompt if request.echo else ""
    answer: Answer = collections.defaultdict(prefix.copy)
    response = pb.GenerateResponse()
    for data in call.received:
        response = pb.GenerateResponse.FromString(data)
        add_positions(prefix, response.prompt_logprobs)
        for piece in response.choices:
            choice = answer[piece.index]
            if request.returns_token_ids and piece.token_ids:
                if piece.first_token_index != len(choice.tokens):
                    raise ValueError(f"choice {piece.index} has a wrong first_token_index")
                choice.tokens += piece.token_ids
            choice.text += piece.text + "".join(c.name + c.arguments for c in piece.tool_calls)
            if piece.finish_reason:
                name = pb.FinishReason.Name(piece.finish_reason)
                choice.finish_reason += name.removeprefix("FINISH_REASON_").lower()
            add_positions(choice, piece.logprobs)
    if not response.HasField("usage"):
        raise ValueError("the last message has no usage")
    return dict(answer)
