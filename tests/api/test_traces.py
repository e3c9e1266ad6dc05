"""--otlp-traces-endpoint: the spans that an OTLP receiver gets, and life without that receiver."""

import itertools
import os
import signal
import socket
import urllib.request

import pytest

from lib.client import DIRECT
from support import tiny
from support.certificates import certificate
from support.harness import PATIENCE, Launcher, request, run, wait_for
from support.traces import Caller, Receiver

SECRET = "my-secret-words"
KEY = {"authorization": "Bearer key"}
COMPLETION = {"prompt": SECRET, "max_tokens": 3, "ignore_eos": True}
MESSAGES = [{"role": "user", "content": SECRET}]
PROTOCOLS = ["grpc", "http/protobuf"]
WARNING = "spans may be lost"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def server(receiver, long_llama):
    with Launcher() as launcher:
        yield launcher.serve(
            long_llama,
            served_model_name="tiny",
            chat_template="{{ raise_exception(messages[0].content) if messages[1] else messages }}",
            api_key="key",
            allowed_origins='["*"]',
            **receiver.options(),
        )


def names(spans):
    return [span.name for span in spans]


def complete(server, headers, **fields):
    return server.http("/v1/completions", COMPLETION | fields, KEY | headers)


def call(method, caller, prompt, **fields):
    metadata = caller.metadata + list(KEY.items())
    return method(request(prompt, **fields), metadata=metadata, timeout=PATIENCE)


def assert_follow_each_other(phases, within):
    assert within.begin <= phases[0].begin and phases[-1].end <= within.end
    assert all(first.end == second.begin for first, second in itertools.pairwise(phases))


def test_a_request_continues_its_callers_trace_with_vllms_attributes(server, receiver):
    caller = Caller()
    headers = caller.headers | {"tracestate": "a=1,b=2", "X-Request-Id": "mine"}
    usage = complete(server, headers, n=2, temperature=0.7, top_p=0.9)[1]["usage"]
    span, phases = receiver.trace(caller)
    assert (span.name, span.failed) == ("llm_request", False)
    assert span.message.kind == span.message.SPAN_KIND_SERVER
    assert span.message.trace_state == "a=1,b=2"
    assert span.resource["service.name"] == "shardwell"
    times = {
        name.removeprefix("gen_ai.latency."): span.attributes.pop(name)
        for name in list(span.attributes)
        if name.startswith("gen_ai.latency.")
    }
    assert span.attributes == {
        "gen_ai.request.id": "mine",
        "gen_ai.request.max_tokens": 3,
        "gen_ai.request.n": 2,
        "gen_ai.request.temperature": 0.7,
        "gen_ai.request.top_p": 0.9,
        "gen_ai.response.model": "tiny",
        "gen_ai.usage.prompt_tokens": usage["prompt_tokens"],
        "gen_ai.usage.completion_tokens": 6,
        "gen_ai.usage.num_sequences": 2,
        "shardwell.cached_tokens": usage["prompt_tokens_details"]["cached_tokens"],
        "shardwell.route": "/v1/completions",
    }
    assert names(phases)[:3] == ["queue", "prefill", "decode"]
    assert [phase.group for phase in phases[:3]] == [None, 0, 0]
    assert_follow_each_other(phases, span)
    assert times["time_in_queue"] == pytest.approx((phases[0].end - phases[0].begin) / 1e9)
    prefill, decode = times["time_in_model_prefill"], times["time_in_model_decode"]
    assert times["time_in_model_inference"] == pytest.approx(prefill + decode)
    assert times["e2e"] == pytest.approx(times["time_to_first_token"] + decode)
    assert times["time_in_queue"] + prefill < times["time_to_first_token"]


def test_every_route_that_generates_is_traced_and_no_span_holds_text(server, receiver):
    for route, body in {
        "/v1/chat/completions": {"messages": MESSAGES, "max_tokens": 2},
        "/v1/responses": {"input": SECRET, "max_output_tokens": 2},
        "/v1/messages": {"messages": MESSAGES, "max_tokens": 2},
    }.items():
        caller = Caller()
        assert server.http(route, body, KEY | caller.headers)[0] == 200
        span, phases = receiver.trace(caller)
        assert span.attributes["shardwell.route"] == route
        assert names(phases) == ["queue", "prefill", "decode"]
    unary, streamed, quoting = Caller(), Caller(), Caller()
    call(server.stub.Generate, unary, SECRET, max_tokens=2)
    list(call(server.stub.GenerateStream, streamed, SECRET, max_tokens=2))
    for caller in (unary, streamed):
        assert names(receiver.trace(caller)[1]) == ["queue", "prefill", "decode"]
    refusal = server.http("/v1/chat/completions", {"messages": MESSAGES * 2}, KEY | quoting.headers)
    assert SECRET in refusal[1]["error"]["message"] and receiver.trace(quoting)[0].failed
    assert not any(SECRET.encode() in span.message.SerializeToString() for span in receiver.spans)


def test_refused_and_cancelled_requests_have_an_error_status(server, receiver):
    malformed, wrong, uncompiled, over_grpc, cancelled = (Caller() for _ in range(5))
    assert server.http("/v1/completions", b"{", KEY | malformed.headers)[0] == 400
    assert complete(server, wrong.headers, top_p=7)[0] == 400
    assert complete(server, uncompiled.headers, structured_outputs={"regex": "("})[0] == 400
    assert call(server.stub.Generate.future, over_grpc, "a", top_p=7).exception()
    for caller in (malformed, wrong, uncompiled, over_grpc):
        span, phases = receiver.trace(caller)
        assert (span.failed, span.attributes["error.type"], phases) == (
            True,
            "INVALID_ARGUMENT",
            [],
        )
    assert "top_p" in receiver.trace(wrong)[0].message.status.message

    stream = call(server.stub.GenerateStream, cancelled, "a", ignore_eos=True)
    next(stream)
    stream.cancel()
    span, phases = receiver.trace(cancelled)
    assert (span.failed, span.attributes["error.type"]) == (True, "CANCELLED")
    assert names(phases) == ["queue", "prefill", "decode"]
    assert_follow_each_other(phases, span)


def test_a_malformed_traceparent_starts_a_new_trace(server, receiver):
    good = Caller().headers["traceparent"]
    zeros = f"00-{'0' * 32}-{'1' * 16}-01"
    for i, value in enumerate(["", "x", good[:-1], "ff" + good[2:], zeros, "é" * 55, good * 100]):
        assert complete(server, {"traceparent": value}, request_id=f"new-{i}")[0] == 200
        span = receiver.request_span(f"new-{i}")
        assert span.parent_id == "" and span.trace_id not in good + zeros
    for state in ("é=é", "a=" + "b" * 5000):
        caller = Caller()
        complete(server, caller.headers | {"tracestate": state})
        assert receiver.trace(caller)[0].message.trace_state == ""


def test_a_request_with_many_prompts_has_spans_for_the_first(server, receiver):
    caller = Caller()
    complete(server, caller.headers, prompt=[[token] for token in range(3, 23)])
    span, phases = receiver.trace(caller)
    assert sorted(p.attributes["shardwell.prompt_index"] for p in phases) == sorted(
        [*range(16)] * 3
    )
    assert span.attributes["shardwell.dropped_spans"] == 4 * 3


def test_browsers_may_send_the_headers(server):
    asked = {
        "Origin": "http://app.test",
        "Access-Control-Request-Headers": "traceparent,tracestate",
    }
    preflight = urllib.request.Request(server.url + "/v1/responses", None, asked, method="OPTIONS")
    with DIRECT.open(preflight, timeout=PATIENCE) as answer:
        assert answer.headers["Access-Control-Allow-Headers"] == "traceparent,tracestate"


def test_a_killed_rank_gives_a_recovery_span_and_a_store_hit_a_restore_span(
    launch, long_llama, receiver, tmp_path
):
    server = launch.serve(long_llama, cache_store=tmp_path, **receiver.options())
    server.generate(tiny.prompt(160), max_tokens=1)
    wait_for(lambda: server.status().groups[0].ranks[0].store.saved)
    survivor, restored = Caller(), Caller()
    stream = call(server.stub.GenerateStream, survivor, "a", ignore_eos=True)
    next(stream)
    os.kill(server.pids()[0], signal.SIGKILL)
    wait_for(lambda: server.status().resumed_tokens)
    before = server.status().generated_tokens
    wait_for(lambda: server.status().generated_tokens > before)
    stream.cancel()
    span, phases = receiver.trace(survivor)
    assert names(phases) == ["queue", "prefill", "decode", "recovery", "decode"]
    assert phases[3].group == 0
    assert_follow_each_other(phases, span)

    # The new worker has nothing in its pool or its host tier.
    call(server.stub.Generate, restored, tiny.prompt(160), max_tokens=2)
    span, phases = receiver.trace(restored)
    assert names(phases) == ["queue", "restore", "queue", "prefill", "decode"]
    assert span.attributes["shardwell.cached_tokens"] == server.status().store_hit_tokens == 128
    metrics = server.metrics()
    assert metrics["vllm:external_prefix_cache_hits_total",] == 128


def test_a_long_prompt_has_a_hand_off_span_between_two_groups(launch, long_llama, receiver):
    server = launch.serve(long_llama, data_parallel_size=2, prefill_groups=1, **receiver.options())
    caller = Caller()
    call(server.stub.Generate, caller, tiny.prompt(1100), max_tokens=2)
    span, phases = receiver.trace(caller)
    last = [(phase.name, phase.group) for phase in phases[-4:]]
    assert last == [("prefill", 0), ("hand-off", 0), ("prefill", 1), ("decode", 1)]
    assert_follow_each_other(phases, span)


def test_a_preempted_request_queues_until_its_next_prefill(launch, long_llama, receiver):
    server = launch.serve(long_llama, kv_cache_memory_bytes=200_000, **receiver.options())
    pool = server.status().groups[0].pool
    fields = {"max_tokens": pool.total_pages * pool.page_tokens - 20, "ignore_eos": True}
    # The prompts of one request arrive together, and no two of them fit the pool to their end.
    caller = Caller()
    assert complete(server, caller.headers, prompt=[[3], [4], [5], [6]], **fields)[0] == 200
    phases = receiver.trace(caller)[1]
    assert names(phases).count("queue") == 4 + server.status().preemptions > 4
    for prompt in range(4):
        own = names(p for p in phases if p.attributes["shardwell.prompt_index"] == prompt)
        assert {then for first, then in itertools.pairwise(own) if first == "queue"} == {"prefill"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_standard_variables_apply_and_a_stop_sends_what_is_left(llama, tmp_path, protocol):
    tls = certificate(tmp_path, "receiver")
    sampled, unsampled, stranger, tokenizing = Caller(), Caller(sampled=False), Caller(), Caller()
    with Receiver(protocol, tls) as receiver:
        options = receiver.options(
            OTEL_BSP_SCHEDULE_DELAY="3600s",
            OTEL_EXPORTER_OTLP_CERTIFICATE=str(tls[0]),
            OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20token",
            OTEL_RESOURCE_ATTRIBUTES="team=ours",
            OTEL_SERVICE_NAME="chat",
            OTEL_TRACES_SAMPLER="parentbased_traceidratio",
            OTEL_TRACES_SAMPLER_ARG="0",
        )
        with Launcher() as launcher:
            server = launcher.serve(llama, api_key="key", **options)
            for headers in (sampled.headers, unsampled.headers, {}):
                assert complete(server, headers)[0] == 200
            assert server.http("/v1/completions", COMPLETION, stranger.headers)[0] == 401
            assert server.http("/tokenize", {}, KEY | tokenizing.headers)[0] == 400
            assert receiver.spans == []
        assert [span.trace_id for span in receiver.spans] == [sampled.trace_id] * 4
        assert receiver.headers["authorization"] == "Bearer token"
        assert (
            receiver.spans[0].resource.items() >= {"service.name": "chat", "team": "ours"}.items()
        )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_receiver_that_hangs_holds_up_no_request_and_no_stop(launch, llama, protocol):
    with Receiver(protocol) as receiver:
        receiver.answers.clear()
        options = receiver.options(
            OTEL_BSP_MAX_QUEUE_SIZE="8",
            OTEL_BSP_MAX_EXPORT_BATCH_SIZE="4",
            OTEL_EXPORTER_OTLP_TIMEOUT="3600s",
        )
        server = launch.serve(llama, **options)
        server.generate("a", max_tokens=2)
        wait_for(lambda: receiver.headers)
        assert all(complete(server, {})[0] == 200 for _ in range(20))
        assert server.stop() == 0 and receiver.spans == []
        assert server.log.count(WARNING) == 1 and "did not take the last spans" in server.log


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_dead_receiver_is_logged(launch, llama, protocol):
    # The port is ours, and refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_EXPORTER_OTLP_TIMEOUT": "200"}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": "20", "no_proxy": "127.0.0.1"}
        endpoint = "http://{}:{}".format(*closed.getsockname())
        server = launch.serve(llama, otlp_traces_endpoint=endpoint, env=env)
        assert complete(server, {})[0] == 200
        server.wait_for_log(WARNING)
        assert complete(server, {})[0] == 200
        assert server.stop() == 0 and server.log.count(WARNING) == 1


@pytest.mark.parametrize("form", ["{}", "http://{}/"])
def test_the_other_forms_of_an_address(launch, llama, receiver, form):
    options = receiver.options() | {"otlp_traces_endpoint": form.format(receiver.address)}
    caller = Caller()
    assert complete(launch.coordinator(llama, **options), caller.headers)[0] == 503
    assert receiver.trace(caller)[0].attributes["error.type"] == "UNAVAILABLE"


def test_bad_settings_are_refused_by_name(receiver):
    def refusal(endpoint, **env):
        result = run("serve", "/no/model", "--otlp-traces-endpoint", endpoint, env=env)
        assert result.returncode != 0 and SECRET not in result.stderr
        return result.stderr

    address = receiver.address
    for bad in ("grpc://", "a b", "127.0.0.1:99999", f"ftp://{address}", f"me:{SECRET}@{address}"):
        assert "--otlp-traces-endpoint: it m" in refusal(bad)
    assert "/v1/traces" in refusal(address, OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf")
    for name, value in {
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_HEADERS": f"a b={SECRET}",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "0",
        "OTEL_TRACES_SAMPLER": "xray",
        "OTEL_TRACES_SAMPLER_ARG": "nan",
    }.items():
        assert name in refusal(address, **{"OTEL_TRACES_SAMPLER": "traceidratio", name: value})


def test_a_request_for_embeddings_has_a_span_and_no_decoding(launch, llama, receiver):
    server, caller = launch.serve(llama, runner="pooling", **receiver.options()), Caller()
    assert server.http("/v1/embeddings", {"input": "abc"}, caller.headers)[0] == 200
    span, phases = receiver.trace(caller)
    assert (span.attributes["shardwell.route"], span.failed) == ("/v1/embeddings", False)
    assert names(phases) == ["queue", "prefill"]
