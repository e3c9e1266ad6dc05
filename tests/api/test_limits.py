"""The limits on what all clients together may take, and the record of every refusal."""

import contextlib
import json
import os
import re
import resource
import signal
import socket

import grpc
import pytest
import shardwell_pb2 as pb

from support.harness import (
    BINARY,
    PATIENCE,
    connect,
    join_stream,
    post,
    refusal,
    wait_for,
)
from support.large_answers import (
    ONLY_WORDS,
    Upload,
    events_of,
    response_on,
    serve_wordy_model,
)

MIB = 1 << 20


def reserved(server):
    return server.metrics()["shardwell_request_memory_bytes",]


def limited_binary(folder, limit):
    """Returns a script that runs the binary under one option of `prlimit`."""
    script = folder / "limited"
    script.write_text(f'#!/bin/sh\nexec prlimit {limit} "{BINARY}" "$@"\n')
    script.chmod(0o755)
    return script


def test_uploads_take_the_budget_but_leave_room_for_small_requests(launch, llama):
    server = launch.serve(llama, max_request_memory="64MiB")
    body = b'{"prompt": "a"}'.ljust(2 * MIB - 4096)
    with contextlib.ExitStack() as stack:
        uploads = []
        while stack.enter_context(upload := Upload(server, body)).is_admitted():
            uploads.append(upload)
        assert len(uploads) == 28
        refused = response_on(upload.connection)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert "--max-request-memory" in json.load(refused)["error"]["message"]
        large = server.start("a" * 2 * MIB, truncate_prompt_tokens=5)
        assert large.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        # A client that sends its body without asking first can still read its refusal.
        assert server.http("/v1/completions", body * 4)[0] == 429
        assert server.http("/v1/completions", {"prompt": "a"})[0] == 200
        assert server.generate("a", max_tokens=1).usage.completion_tokens == 1
        for upload in uploads[1:]:
            upload.connection.close()
        wait_for(lambda: reserved(server) <= 2 * MIB)
        assert server.metrics()["shardwell_requests_refused_total", "incomplete"] == 27
        assert uploads[0].finish().status == 200
    wait_for(lambda: reserved(server) == 0)


def test_an_answer_is_reserved_at_the_start_so_that_open_requests_finish(launch, llama):
    server = launch.serve(llama, max_request_memory="32MiB")
    body = {"prompt": "a", "n": 64, "max_tokens": 100, "ignore_eos": True, "logprobs": 20}
    os.kill(server.pids()[0], signal.SIGSTOP)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(post(server, body)) for _ in range(14)]
        wait_for(lambda: server.metrics()["shardwell_requests_refused_total", "overload"])
        os.kill(server.pids()[0], signal.SIGCONT)
        responses = [stack.enter_context(response_on(connection)) for connection in connections]
        assert reserved(server) <= 32 * MIB
        assert {response.status for response in responses} == {200, 429}
        first = next(response for response in responses if response.status == 200)
        assert json.load(first)["usage"]["completion_tokens"] == 6400
    wait_for(lambda: reserved(server) == 0)


def test_logprobs_without_max_tokens_do_not_reserve_the_whole_context(launch, long_llama):
    template = "{{ messages[0].content }}"
    server = launch.serve(long_llama, max_request_memory="32MiB", chat_template=template)
    chat = {"messages": [{"role": "user", "content": "a"}]}
    request = pb.GenerateRequest(chat=chat, logprobs=20, ignore_eos=True)
    streams = [server.stub.GenerateStream(request, timeout=PATIENCE) for _ in range(16)]
    assert all(len(next(stream).choices[0].logprobs[0].top) == 20 for stream in streams)
    for stream in streams:
        stream.cancel()
    wait_for(lambda: reserved(server) == 0)


def test_a_request_that_could_never_fit_names_the_flag(launch, llama):
    server = launch.serve(llama, max_request_memory="32MiB")
    # Each is small on the wire, and large once parsed.
    status, answer = server.http("/v1/completions", {"prompt": "a", "user": [[]] * 10**6})
    assert status == 413
    assert "raise the server's --max-request-memory" in answer["error"]["message"]
    call = server.stub.Generate.future(pb.GenerateRequest(chat={"messages": [{}] * 10**6}))
    assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "raise the server's --max-request-memory" in call.details()
    assert server.metrics()["shardwell_requests_refused_total", "too_large"] == 2


def test_an_answer_that_outgrows_all_memory_fails_alone(launch, tmp_path):
    server = serve_wordy_model(launch, tmp_path, max_request_memory="32MiB")
    call = server.start("a", max_tokens=16_000, **ONLY_WORDS)
    assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "stream it" in call.details()
    wait_for(lambda: reserved(server) == 0)
    stream = server.stream("a", max_tokens=100, **ONLY_WORDS)
    assert join_stream(stream)[0][0] == [257] * 100


@pytest.mark.skipif("SHARDWELL_SANITIZED" in os.environ, reason="ASan maps terabytes")
def test_the_default_budget_and_pool_follow_the_limit_on_data(launch, long_llama, tmp_path):
    binary = limited_binary(tmp_path, f"--data={2048 * MIB}")
    server = launch.serve(long_llama, binary=binary)
    assert server.metrics()["shardwell_request_memory_limit_bytes",] == 512 * MIB
    assert server.generate("a", max_tokens=1).usage.completion_tokens == 1


@pytest.mark.parametrize("size", ["1MiB", "1000TiB"])
def test_an_impossible_budget_is_refused_at_the_start(llama, size):
    assert "--max-request-memory must be from 32 MiB to" in refusal(llama, max_request_memory=size)


def test_a_client_that_lags_gets_the_same_answer_in_fewer_events(launch, llama):
    server = launch.serve(llama)
    fields = {"n": 8, "max_tokens": 200, "ignore_eos": True, "logprobs": 20, "seed": 1}
    body = fields | {"prompt": "a", "echo": True}
    expected = server.http("/v1/completions", body)[1]["choices"]
    with post(server, body | {"stream": True}) as connection:
        wait_for(lambda: server.metrics()["shardwell_request_success_total", "length"] == 16)
        *events, _ = events_of(response_on(connection).read())
    assert len(events) < 1600
    for choice in expected:
        parts = [e["choices"][0] for e in events if e["choices"][0]["index"] == choice["index"]]
        assert "".join(part["text"] for part in parts) == choice["text"]
        for key, values in choice["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][key]] == values


def test_connections_leave_descriptors_for_probes_and_workers(launch, long_llama, tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    server = launch.serve(long_llama, binary=limited_binary(tmp_path, "--nofile=1024"))
    host, port = server.address.split(":")
    stream = server.stream("a", max_tokens=2000, ignore_eos=True)
    expected = join_stream(server.stream("a", max_tokens=2000, ignore_eos=True))
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(connect(server))
            stack.enter_context(socket.create_connection((host, int(port)), PATIENCE))
        assert server.http("/health")[0] == 200
        server.wait_for_log("closes the longest idle one")
        os.kill(server.pids()[0], signal.SIGKILL)
        wait_for(lambda: server.status().recoveries == 1)
        assert server.http("/v1/completions", {"prompt": "a"})[0] == 200
        assert join_stream(stream) == expected

        # Open requests are never closed to make room, and cannot take every connection.
        uploads = []
        while stack.enter_context(upload := Upload(server, {"prompt": "a"})).is_admitted():
            uploads.append(upload)
        assert response_on(upload.connection).status == 429
        assert 512 < len(uploads) < 896
        for _ in range(200):
            stack.enter_context(connect(server))
        assert server.http("/health")[0] == server.http("/ready")[0] == 200
        assert uploads[0].finish().status == 200


def send_raw(server, data):
    with connect(server) as connection:
        connection.sendall(data)
        return response_on(connection).status


def send_json(server, path, body, key="k"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(data)}"
    return send_raw(server, f"{head}\r\n\r\n".encode() + data)


def send_grpc(server, method, data, key="k"):
    call = server.channel.unary_unary(f"/shardwell.v1.Inference/{method}")
    return call.future(data, PATIENCE, [("authorization", f"Bearer {key}")]).code().name


def test_every_refusal_is_logged_and_counted_with_its_cause(launch, llama):
    server = launch.serve(llama, api_key="k")
    secret, path = "my-secret-words", "/v1/completions"
    prompt = {"prompt": secret}
    too_long = f"POST {path} HTTP/1.1\r\nContent-Length: {17 * MIB}\r\n\r\n".encode()
    schema = {"properties": {secret: {"$ref": f"#/{secret}"}}}
    bad_top_p = pb.GenerateRequest(prompt=secret, top_p=3).SerializeToString()
    bad_id = pb.DetokenizeRequest(token_ids=[-1]).SerializeToString()
    cases = [
        (send_raw, [b"\x16\x03 hello\r\n\r\n"], 400, "invalid", "not an HTTP/1.1 request"),
        (send_raw, [too_long], 413, "too_large", "the body is larger"),
        (send_json, ["/v1/nothing", prompt], 404, "not_found", "no route /v1/nothing"),
        (send_json, ["/health", prompt], 405, "not_found", "takes GET"),
        (send_json, [path, prompt, "wrong"], 401, "unauthenticated", "API key"),
        (send_json, [path, f'{{"prompt": {secret}'.encode()], 400, "invalid", "not valid JSON"),
        (send_json, [path, prompt | {"model": "other"}], 404, "not_found", "model `other`"),
        (send_json, [path, prompt | {"suffix": secret}], 400, "invalid", "field=suffix"),
        (send_json, [path, prompt | {"max_tokens": 10**6}], 400, "invalid", "model's context"),
        (send_json, [path, prompt | {"guided_json": schema}], 400, "invalid", "output format"),
        (send_json, ["/tokenize", {}], 400, "invalid", "field=prompt"),
        (send_grpc, ["Generate", bad_top_p], "INVALID_ARGUMENT", "invalid", "field=top_p"),
        (send_grpc, ["Generate", b"\x0a\x01\xff"], "INVALID_ARGUMENT", "invalid", "valid UTF-8"),
        (send_grpc, ["Generate", bytes(17 * MIB)], "RESOURCE_EXHAUSTED", "incomplete", "larger"),
        (send_grpc, ["Detokenize", bad_id], "INVALID_ARGUMENT", "invalid", "field=tokens"),
        (send_grpc, ["Nothing", b""], "UNIMPLEMENTED", "not_found", "Inference/Nothing"),
        (send_grpc, ["Tokenize", b"", "wrong"], "UNAUTHENTICATED", "unauthenticated", "API key"),
        (send_grpc, ["GetStatus", b"", "wrong"], "UNAUTHENTICATED", "unauthenticated", "API key"),
    ]
    for send, arguments, status, cause, words in cases:
        start, key = len(server.log), ("shardwell_requests_refused_total", cause)
        before = server.metrics()[key]
        assert send(server, *arguments) == status, words
        line = server.wait_for_log("request request_id=.*\n", start)[0]
        assert re.search(f" cause={cause} ", line) and words in line, line
        assert server.metrics()[key] == before + 1
    assert secret not in server.log
    wait_for(lambda: reserved(server) == 0)
