"""What the three HTTP APIs share: the context's limit, keys, keep-alives and the memory budget."""

import json
import os
import signal

import anthropic
import openai
import pytest
import shardwell_pb2 as pb
from anthropic.types import ModelInfo

from support.agent_apis import (
    NAME,
    RESPONSE_EVENT,
    SAY,
    UNSCRIPTED,
    anthropic_client,
    join_message,
    join_response,
    named_events,
    stream,
)
from support.harness import PATIENCE, Launcher, connect, post, wait_for
from support.large_answers import ONLY_WORDS, WORD, events_of, response_on, serve_wordy_model

CONTEXT, MIB = 16384, 1 << 20
HI = [{"role": "user", "content": "Hi"}]
# A short request to each route that streams.
BODIES = {
    "/v1/completions": {"prompt": "Hi"},
    "/v1/chat/completions": {"messages": HI},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HI},
}


def pool_length(server):
    """Returns the longest sequence that fits the pool. Its last token needs no place there."""
    pool = server.status().groups[0].pool
    return pool.total_pages * pool.page_tokens + 1


def test_the_list_of_models_gives_the_length_that_is_served(agent_server):
    with agent_server.openai() as client:
        (model,) = client.models.list()
        assert client.models.retrieve(NAME) == model
    assert agent_server.http("/v1/models/an%20agent%2Fmodel")[1] == model.to_dict()
    length = model.max_model_len
    assert length < CONTEXT and os.path.isfile(model.root + "/config.json")
    assert agent_server.start([1] * (length - 1), max_tokens=1).exception() is None
    assert "do not fit the KV pool" in agent_server.start([1] * length, max_tokens=1).details()
    info = agent_server.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert (info.max_model_len, info.root) == (length, model.root)
    with anthropic_client(agent_server) as client:
        (listed,) = client.models.list()
        card = client.models.with_raw_response.retrieve(NAME).http_response.text
    assert ModelInfo.model_validate_json(card, strict=True).id == listed.id == NAME
    assert listed.max_input_tokens == length


@pytest.fixture(scope="module")
def litellm():
    # Without this variable, the import would download a list of prices.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        patch.setenv("no_proxy", "127.0.0.1")
        import litellm

        litellm.telemetry = False
        litellm.suppress_debug_info = True
        yield litellm


@pytest.mark.parametrize("limit", ["context", "pool"])
@pytest.mark.parametrize("api", ["completions", "chat", "hosted_vllm", "responses", "messages"])
def test_litellm_knows_a_prompt_that_is_too_long(agent_server, litellm, api, limit):
    def ask(text, **fields):
        fields |= {"api_key": "none", "api_base": agent_server.url + "/v1", "num_retries": 0}
        messages = [{"role": "user", "content": text}]
        if api == "completions":
            return litellm.text_completion(
                model=f"text-completion-openai/{NAME}", prompt=text, **fields
            )
        if api == "responses":
            return litellm.responses(model=f"openai/{NAME}", input=text, **fields)
        if api == "messages":
            fields["api_base"] = agent_server.url
        provider = {"chat": "openai", "messages": "anthropic"}.get(api, api)
        return litellm.completion(model=f"{provider}/{NAME}", messages=messages, **fields)

    length = CONTEXT if limit == "context" else pool_length(agent_server)
    # LangChain looks for the words in `match`.
    with pytest.raises(litellm.ContextWindowExceededError, match="prompt is too long") as raised:
        ask("a" * length)
    assert f"maximum context length is {length} tokens" in str(raised.value)


def test_a_stream_that_the_pool_cannot_hold_keeps_its_http_status(agent_server):
    body = {"input": "a" * pool_length(agent_server), "stream": True}
    assert agent_server.http("/v1/responses", body)[0] == 400


def test_an_agents_limit_on_the_output_is_lowered_to_fit(agent_server):
    length = pool_length(agent_server)
    messages = [{"role": "user", "content": "a" * (length - 200)}]
    fields = {"ignore_eos": True} | UNSCRIPTED
    body = {"messages": messages, "max_tokens": 32000} | fields
    assert agent_server.http("/v1/chat/completions", body)[0] == 400
    message = agent_server.http("/v1/messages", body)[1]
    usage = message["usage"]
    counts = (usage[f"{name}_tokens"] for name in ("input", "cache_read_input", "output"))
    assert (sum(counts), message["stop_reason"]) == (length, "max_tokens")
    body = {"input": messages, "max_output_tokens": 32000} | fields
    response = agent_server.http("/v1/responses", body)[1]
    assert (response["usage"]["total_tokens"], response["status"]) == (length, "incomplete")


def test_the_end_of_the_context_is_a_stop_reason(launch, llama):
    server = launch.serve(llama, max_model_len=32, chat_template="{{ messages[0].content }}")
    # A model that does not reason takes a budget for thinking too.
    thinking = {"type": "enabled", "budget_tokens": 1024}
    body = {"messages": HI, "ignore_eos": True, "thinking": thinking}
    reasons = [
        server.http("/v1/messages", body | {"max_tokens": n})[1]["stop_reason"] for n in (30, 31)
    ]
    assert reasons == ["max_tokens", "model_context_window_exceeded"]


def test_anthropics_errors_come_before_the_body_too(launch, llama):
    server = launch.serve(
        llama, api_key="k", chat_template="{{ messages[0].content }}", max_request_memory="32MiB"
    )
    ask = {"model": "", "messages": HI, "max_tokens": 1}
    for credentials in ({"api_key": "k"}, {"auth_token": "k"}, {"api_key": "k", "auth_token": "x"}):
        with anthropic_client(server, **credentials) as client:
            assert client.messages.create(**ask).usage.output_tokens == 1
    with anthropic_client(server, api_key="wrong") as client:
        for call in (lambda: client.messages.create(**ask), client.models.list):
            with pytest.raises(anthropic.AuthenticationError) as raised:
                call()
            assert raised.value.body["type"] == "error"
            assert raised.value.body["error"]["type"] == "authentication_error"
    for path in ("/v1/responses", "/v1/responses/input_tokens", "/v1/messages/count_tokens"):
        assert server.http(path, {})[0] == 401

    def announce(size):
        connection = launch.enter_context(connect(server))
        head = f"POST /v1/messages HTTP/1.1\r\nx-api-key: k\r\nContent-Length: {size}\r\n\r\n"
        connection.sendall(head.encode())
        return connection

    def error_of(connection):
        response = response_on(connection)
        return response.status, json.load(response)["error"]["type"]

    assert error_of(announce(17 * MIB)) == (413, "request_too_large")
    upload = announce(16 * MIB)
    wait_for(lambda: server.metrics()["shardwell_request_memory_bytes",] >= 16 * MIB)
    assert error_of(announce(16 * MIB)) == (429, "rate_limit_error")
    # The open upload keeps the stopping server alive.
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: server.metrics()["shardwell_draining",])
    assert error_of(announce(MIB)) == (503, "overloaded_error")
    upload.close()
    assert server.process.wait(PATIENCE) == 0


@pytest.fixture(scope="module")
def wordy_server(tmp_path_factory):
    """A server with large answers and little memory, which sends a keep-alive after a second."""
    with Launcher() as launcher:
        yield serve_wordy_model(
            launcher,
            tmp_path_factory.mktemp("wordy"),
            chat_template="{{ messages[0].content }}",
            max_request_memory="32MiB",
            sse_keep_alive_interval=1,
            heartbeat_timeout=PATIENCE,
        )


def text_of(path, body):
    """Returns the text of a whole stream, after checking its events."""
    if path == "/v1/responses":
        return join_response(named_events(body)).output_text
    if path == "/v1/messages":
        return join_message(named_events(body)).content[0].text
    *events, done = events_of(body)
    assert done == "[DONE]"
    choices = [event["choices"][0] for event in events]
    return "".join(c["text"] if "text" in c else c["delta"].get("content", "") for c in choices)


def test_streams_that_wait_for_their_first_token_are_kept_alive(launch, wordy_server):
    signs = {"/v1/responses": b"event: response.in_progress\n", "/v1/messages": b"event: ping\n"}
    (worker,) = wordy_server.pids()

    def send(path, **fields):
        body = BODIES[path] | ONLY_WORDS | {"max_tokens": 3} | fields
        return launch.enter_context(post(wordy_server, body, path))

    os.kill(worker, signal.SIGSTOP)
    try:
        unstreamed = [send(path) for path in BODIES]
        connections = {path: send(path, stream=True) for path in BODIES}
        responses = {path: response_on(connections[path]) for path in BODIES}
        received = dict.fromkeys(BODIES, b"")
        for path in BODIES:
            while received[path].count(signs.get(path, b": keep-alive\n\n")) < 2:
                received[path] += responses[path].read1()
            assert response_on(send(path, stream=True, top_p=3)).status == 400
    finally:
        os.kill(worker, signal.SIGCONT)
    for path in BODIES:
        assert text_of(path, received[path] + responses[path].read()) == WORD * 3
    assert all(WORD * 3 in str(json.load(response_on(connection))) for connection in unstreamed)


def test_a_response_that_pauses_repeats_its_output_so_far(launch, long_llama):
    options = {"sse_keep_alive_interval": 1, "heartbeat_timeout": PATIENCE}
    server = launch.serve(long_llama, chat_template="{{ messages[0].content }}", **options)
    (worker,), text = server.pids(), ""
    launch.callback(os.kill, worker, signal.SIGCONT)
    body = {"model": "", "input": "Hi", "stream": True, "extra_body": {"ignore_eos": True}}
    with server.openai() as client, client.responses.create(**body) as events:
        for event in events:
            if event.type == "response.output_text.delta":
                text += event.delta
                os.kill(worker, signal.SIGSTOP)
            elif text:
                break
    assert (event.type, event.response.output_text) == ("response.in_progress", text)


def reserved(server):
    return server.metrics()["shardwell_request_memory_bytes",]


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_a_client_that_lags_gets_the_whole_answer(wordy_server, path):
    key = "shardwell_request_success_total", "length"
    before = wordy_server.metrics()[key]
    body = BODIES[path] | ONLY_WORDS | {"max_tokens": 100, "stream": True}
    with post(wordy_server, body, path) as connection:
        wait_for(lambda: wordy_server.metrics()[key] > before)
        # A response keeps even the text that has been sent. Each byte of it counts twice.
        counted_words = 99 if path == "/v1/responses" else 1
        assert reserved(wordy_server) > 2 * counted_words * len(WORD)
        assert text_of(path, response_on(connection).read()) == WORD * 100
    wait_for(lambda: reserved(wordy_server) == 0)


def test_a_response_that_outgrows_the_memory_fails_with_its_own_events(wordy_server):
    *_, error, failed = stream(wordy_server, "/v1/responses", {"input": "Hi"} | ONLY_WORDS)
    assert RESPONSE_EVENT.validate_python(error, strict=True).code == "rate_limit_exceeded"
    response = RESPONSE_EVENT.validate_python(failed, strict=True).response
    assert (response.status, response.error.message) == ("failed", error["message"])
    assert response.output[0].status == "incomplete"
    wait_for(lambda: reserved(wordy_server) == 0)


def test_the_packages_raise_an_error_that_ends_a_stream(wordy_server):
    key = "shardwell_request_success_total", "error"
    fields = {"model": "", "stream": True, "extra_body": ONLY_WORDS}

    def read_when_failed(create, **more):
        before = wordy_server.metrics()[key]
        with create(**fields, **more) as events:
            wait_for(lambda: wordy_server.metrics()[key] > before)
            list(events)

    with wordy_server.openai() as client, pytest.raises(openai.APIError, match="request-memory"):
        read_when_failed(client.responses.create, input="Hi")
    with anthropic_client(wordy_server) as client, pytest.raises(anthropic.APIError) as raised:
        read_when_failed(client.messages.create, messages=HI, max_tokens=16_000)
    assert raised.value.body["error"]["type"] == "rate_limit_error"
    wait_for(lambda: reserved(wordy_server) == 0)


@pytest.mark.parametrize(
    ("path", "body", "cause", "words"),
    [
        ("/v1/responses", {"input": "", "background": True}, "invalid", "field=background"),
        ("/v1/responses/resp_1", None, "not_found", "stores no responses"),
        ("/v1/messages", {"messages": HI, "model": "a\x1b[2J\nb"}, "not_found", "does not exist"),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": SAY[0]}]}]},
            "invalid",
            "messages[0]",
        ),
        ("/v1/messages/batches", {}, "not_found", "no route"),
    ],
)
def test_a_refusal_is_logged_and_counted(agent_server, path, body, cause, words):
    start, key = len(agent_server.log), ("shardwell_requests_refused_total", cause)
    before = agent_server.metrics()[key]
    agent_server.http(path, body)
    line = agent_server.wait_for_log(f'.* route="?{path}"? cause={cause} .*\n', start)[0]
    assert words in line and line[:-1].isprintable() and "look" not in line
    assert agent_server.metrics()[key] == before + 1
