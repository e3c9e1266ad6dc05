"""Many clients, and clients that misbehave."""

import contextlib
import http.client
import json
import os
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from support.harness import PATIENCE, post, wait_for
from support.large_answers import ONLY_WORDS, WORD, events_of, response_on, serve_wordy_model

ENDLESS = {"prompt": "a", "max_tokens": 10**5, "ignore_eos": True}


def process_status(server, field):
    """Returns a number from the coordinator's /proc/PID/status."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1])


def open_sequences(server):
    """Returns the number of sequences that are running or waiting."""
    group = server.status().groups[0]
    return group.running + group.waiting


def test_a_thousand_open_streams_take_no_threads(launch, long_llama):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    server = launch.serve(long_llama, max_num_seqs=1000, max_num_batched_tokens=1000)
    server.generate("a", max_tokens=1)
    threads = process_status(server, "Threads")
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(post(server, ENDLESS | {"stream": True})) for _ in range(1000)
        ]
        assert all(stream.recv(12) == b"HTTP/1.1 200" for stream in streams)
        assert server.http("/health")[0] == 200
        assert open_sequences(server) == 1000
        # gRPC's own pool may grow by a few.
        assert process_status(server, "Threads") <= threads + 8
    server.wait_until_idle()


def test_overload_is_refused_while_probes_pass(launch, long_llama):
    server = launch.serve(long_llama, max_num_seqs=1, max_request_memory="1GiB")
    calls = [server.start("a", n=128, ignore_eos=True) for _ in range(64)]
    wait_for(lambda: open_sequences(server) == 8192)
    assert server.start("a").code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    for stream in (False, True):
        assert server.http("/v1/completions", {"prompt": "a", "stream": stream})[0] == 429
    assert server.http("/health")[0] == server.http("/ready")[0] == 200
    assert server.metrics()["shardwell_requests_refused_total", "overload"] == 3
    for call in calls:
        call.cancel()
    server.wait_until_idle()
    assert server.http("/v1/completions", {"prompt": "a"})[0] == 200


@pytest.mark.parametrize("way", ["http", "grpc"])
def test_a_client_that_never_reads_is_dropped(launch, tmp_path, way):
    server = serve_wordy_model(launch, tmp_path)
    fields = ONLY_WORDS | {"max_tokens": 16_000}
    if way == "http":
        idle = launch.enter_context(post(server, fields | {"prompt": "a", "stream": True}))
    else:
        idle = server.stream("a", **fields)
    wait_for(lambda: server.status().generated_tokens)
    assert server.generate("b", max_tokens=2, ignore_eos=True).usage.completion_tokens == 2
    server.wait_until_idle()
    assert server.metrics()["shardwell_request_memory_bytes",] < 1 << 20
    if way == "http":
        error = events_of(response_on(idle).read())[-1]["error"]["message"]
    else:
        with pytest.raises(grpc.RpcError):
            list(idle)
        error = idle.details()
    assert error == "the client is not reading its stream"
    line = r"status=RESOURCE_EXHAUSTED .* completion_tokens=(\d+) .* not reading"
    # The limit of 64 MiB counts unread text twice, and a little for each message too.
    assert 30 << 20 < int(server.wait_for_log(line)[1]) * len(WORD) < 128 << 20


@pytest.mark.skipif("SHARDWELL_SANITIZED" in os.environ, reason="ASan holds on to freed memory")
def test_memory_stays_flat_over_ten_thousand_requests(launch, llama):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    server = launch.serve(llama, chat_template=template, kv_cache_memory_bytes="1MB")

    def send(numbers):
        connection = http.client.HTTPConnection(
            server.url.removeprefix("http://"), timeout=PATIENCE
        )
        for i in numbers:
            text = f"{i}" * 8
            if i % 4 == 0:
                server.generate(text, max_tokens=4, logprobs=1)
                continue
            body = {"messages": [{"role": "user", "content": text}], "max_tokens": 4}
            body |= [{"stream": True}, {"guided_regex": "[a-f]+"}, {"top_p": 2}][i % 4 - 1]
            connection.request("POST", "/v1/chat/completions", json.dumps(body))
            response = connection.getresponse()
            assert response.read() and response.status == (400 if "top_p" in body else 200)
        connection.close()

    def resident_kib(numbers):
        with ThreadPoolExecutor(5) as pool:
            list(pool.map(send, (numbers[i::5] for i in range(5))))
        return process_status(server, "VmRSS")

    warm = resident_kib(range(2000))
    growth = resident_kib(range(2000, 12_000)) - warm
    print(f"{warm} KiB, and {growth} more after 10,000 requests")
    assert growth < 2048
