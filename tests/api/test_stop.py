"""What SIGTERM does to the requests that are open."""

import http.client
import json
import re
import signal
import socket
import subprocess
import time

import grpc
import pytest

from lib.server import FREE_PORTS
from support.harness import BINARY, PATIENCE, join_stream, post, wait_for
from support.large_answers import (
    ONLY_WORDS,
    WORD,
    Upload,
    events_of,
    response_on,
    serve_wordy_model,
)

# An answer of 17 MB, which is more than the kernel's and gRPC's buffers take.
WORDS = 340
LARGE = ONLY_WORDS | {"max_tokens": WORDS}


def begin_stopping(server):
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: server.status().draining)


def logged_ends(server):
    """Waits for a clean exit, and returns the status and any cause of each request, by its id."""
    assert server.process.wait(PATIENCE) == 0
    lines = re.findall(r"request request_id=(\S+) status=(\w+)(?:.* cause=(\w+))?", server.log)
    return {name: (status, cause) for name, status, cause in lines}


def wait_until_generated(server, answers):
    wait_for(lambda: server.metrics()["shardwell_request_success_total", "length"] == answers)


def test_finished_answers_are_sent_whole_and_only_then_logged(launch, tmp_path):
    server = serve_wordy_model(launch, tmp_path, shutdown_timeout=PATIENCE)
    body = LARGE | {"prompt": "a"}
    whole = launch.enter_context(post(server, body | {"request_id": "whole"}))
    events = launch.enter_context(post(server, body | {"request_id": "events", "stream": True}))
    messages = server.stream("a", request_id="messages", **LARGE)
    wait_until_generated(server, 3)
    begin_stopping(server)
    # The server must wait for its clients, though it has nothing left to compute.
    time.sleep(1.5)
    assert "status=OK" not in server.log
    assert server.http("/health")[0] == 200
    assert server.http("/ready")[0] == server.http("/v1/completions", {"prompt": "a"})[0] == 503
    assert server.start("a").code() == grpc.StatusCode.UNAVAILABLE

    assert json.load(response_on(whole))["choices"][0]["text"] == WORD * WORDS
    *chunks, done = events_of(response_on(events).read())
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == WORD * WORDS
    assert done == "[DONE]"
    assert join_stream(messages)[0][0] == [257] * WORDS
    ends = logged_ends(server)
    assert [ends[name] for name in ("whole", "events", "messages")] == [("OK", "")] * 3
    assert "cut" not in server.log


def test_requests_that_have_not_reached_the_model_are_finished_too(launch, tmp_path):
    server = serve_wordy_model(launch, tmp_path, shutdown_timeout=PATIENCE)
    # Its body arrives, and its grammar is compiled, only after the signal.
    body = {"prompt": "a", "guided_regex": "[a-c]{5}", "request_id": "late"}
    with Upload(server, body) as upload:
        assert upload.is_admitted()
        begin_stopping(server)
        assert re.fullmatch("[a-c]{5}", json.load(upload.finish())["choices"][0]["text"])
    assert logged_ends(server)["late"] == ("OK", "")


def test_what_cannot_finish_gets_an_error_and_is_logged_as_cut(launch, long_llama):
    server = launch.serve(long_llama, shutdown_timeout=0, max_num_seqs=4)
    endless = {"max_tokens": 10**5, "ignore_eos": True}
    body = endless | {"prompt": "a"}
    whole = launch.enter_context(post(server, body | {"request_id": "whole"}))
    events = launch.enter_context(post(server, body | {"request_id": "events", "stream": True}))
    unary = server.start("a", request_id="unary", **endless)
    messages = server.stream("a", request_id="messages", **endless)
    wait_for(lambda: server.status().groups[0].running == 4)
    waiting = server.start("a", request_id="waiting", priority=1, **endless)
    wait_for(lambda: server.status().groups[0].waiting == 1)
    upload = launch.enter_context(Upload(server, {"prompt": "a"}))
    assert upload.is_admitted()
    server.process.send_signal(signal.SIGTERM)

    with pytest.raises(grpc.RpcError, match="shutdown-timeout"):
        list(messages)
    assert events_of(response_on(events).read())[-1]["error"]["code"] == 503
    assert response_on(whole).status == response_on(upload.connection).status == 503
    for call in (unary, messages, waiting):
        assert call.code() == grpc.StatusCode.UNAVAILABLE
    assert list(logged_ends(server).values()) == [("UNAVAILABLE", "cut")] * 6
    assert "cutting 6 requests short" in server.log


def test_connections_are_not_kept_alive_so_that_clients_go_elsewhere(launch, tmp_path):
    server = serve_wordy_model(launch, tmp_path, shutdown_timeout=PATIENCE)
    idle, busy, holder = (
        launch.enter_context(post(server, LARGE | {"prompt": "a", "max_tokens": tokens}))
        for tokens in (1, WORDS, WORDS)
    )
    assert json.load(response_on(idle))["choices"][0]["text"] == WORD
    wait_until_generated(server, 3)
    begin_stopping(server)
    assert idle.recv(1) == b""
    assert json.load(response_on(busy))["choices"][0]["text"] == WORD * WORDS
    assert busy.recv(1) == b""
    late = response_on(launch.enter_context(post(server, {"prompt": "a"})))
    assert (late.status, late.headers["Connection"]) == (503, "close")
    # The server has been running all along, for this answer.
    assert json.load(response_on(holder))["choices"][0]["text"] == WORD * WORDS


def test_an_answer_that_is_not_read_in_time_is_visibly_incomplete(launch, tmp_path):
    server = serve_wordy_model(launch, tmp_path, shutdown_timeout=0)
    body = LARGE | {"prompt": "a"}
    whole = launch.enter_context(post(server, body))
    events = launch.enter_context(post(server, body | {"stream": True}))
    # HTTP/1.0 has no chunks, so only a reset can tell its client that the body is not whole.
    old = launch.enter_context(post(server, body, version="1.0"))
    messages = server.stream("a", **LARGE)
    text = launch.enter_context(post(server, {"tokens": [257] * WORDS}, "/detokenize"))
    wait_until_generated(server, 4)
    for connection in (whole, events, old, text):
        assert connection.recv(1, socket.MSG_PEEK)
    server.process.send_signal(signal.SIGTERM)
    assert list(logged_ends(server).values()) == [("UNAVAILABLE", "cut")] * 5

    for connection in (whole, events, text):
        with pytest.raises(http.client.IncompleteRead):
            response_on(connection).read()
    with pytest.raises(ConnectionResetError):
        response_on(old).read()
    with pytest.raises(grpc.RpcError):
        list(messages)


@pytest.mark.parametrize("command", ["serve", "coordinator"])
def test_a_stop_is_orderly_as_soon_as_the_ports_are_open(llama, command):
    words = [BINARY, command, llama, "--cache-store", "none", *FREE_PORTS]
    for _ in range(10):
        # A pipe wakes this reader at once, where polling a log would mostly come too late.
        with subprocess.Popen(words, stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if b"listening:" in line)
            process.terminate()
            log = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, log
