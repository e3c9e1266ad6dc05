"""Anthropic's Messages API, through the `anthropic` package and on the wire."""

import json

import anthropic
import jsonschema
import pytest
from anthropic.types import ErrorResponse, Message

from support.agent_apis import (
    CALL,
    NAME,
    NO_PARAMETERS,
    PARAMETERS,
    SAY,
    SECOND_CALL,
    THINK,
    UNFINISHED,
    UNSCRIPTED,
    WEATHER,
    Forecast,
    anthropic_client,
    join_message,
    preferring,
    revealed,
    script,
    stream,
)

PATH, CHAT_PATH = "/v1/messages?beta=true", "/v1/chat/completions"
TOOLS = [
    {"name": "weather", "description": WEATHER["description"], "input_schema": PARAMETERS},
    {"name": "files__list", "input_schema": NO_PARAMETERS},
]
HI = {"role": "user", "content": "Hi"}
ASK = {"model": NAME, "max_tokens": 500, "messages": [HI], "tools": TOOLS}


@pytest.fixture
def messages(agent_server):
    with anthropic_client(agent_server) as client:
        yield client.messages


def answer(server, body):
    """Returns the answer to `body`, after checking that a stream gives the same."""
    status, whole = server.http(PATH, body)
    assert status == 200, whole
    message = Message.model_validate(whole, strict=True)
    streamed = join_message(stream(server, PATH, body))
    for key in ("content", "stop_reason", "stop_sequence"):
        assert getattr(streamed, key) == getattr(message, key)
    return message


def test_thinking_text_and_calls_are_blocks(agent_server):
    message = answer(agent_server, ASK | script(THINK + SAY + CALL + SECOND_CALL))
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text) == ("Hm, yes.", "".join(SAY))
    assert (first.name, first.input) == ("weather", {"zip": "8001"})
    assert (second.name, second.input) == ("files__list", {})
    assert first.id != second.id and thinking.signature
    assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", 10)
    assert message.usage.output_tokens_details.thinking_tokens == len(THINK)


def test_the_packages_stream_helper_and_the_usage(messages):
    fields = ASK | {"extra_body": script(THINK + SAY + CALL) | {"cache_salt": "unseen"}}
    first = messages.create(**fields)
    with messages.stream(**fields) as events:
        assert "".join(events.text_stream) == "".join(SAY)
        second = events.get_final_message()
    dumps = [[block.model_dump(exclude_none=True) for block in m.content] for m in (first, second)]
    assert dumps[0] == dumps[1]
    total = messages.count_tokens(model=NAME, messages=[HI], tools=TOOLS).input_tokens
    assert (first.usage.input_tokens, first.usage.cache_read_input_tokens) == (total, 0)
    assert second.usage.input_tokens == total - second.usage.cache_read_input_tokens <= 16
    assert first.id == "msg_" + first._request_id


def test_a_history_like_claude_codes_gives_the_prompt_and_tokens_of_the_equal_chat(agent_server):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    arguments = {"zip": "1", "days": 123456789012345678901234567890}
    turn = [
        {"type": "redacted_thinking", "data": "EmwK"},
        {"type": "thinking", "thinking": "Two steps.", "signature": "another server's"},
        text("First."),
        {"type": "tool_use", "id": "toolu_a", "name": "weather", "input": arguments},
        {"type": "tool_use", "id": "toolu_b", "name": "files__list", "input": {}},
        {"type": "tool_use", "id": "toolu_c", "name": "files__list", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_a", "content": [text("x"), text("y")]},
        text("Go on."),
        {"type": "tool_result", "tool_use_id": "toolu_b", "content": "Denied", "is_error": True},
        {"type": "tool_result", "tool_use_id": "toolu_c"},
    ]
    body = {
        "system": [text("x-anthropic-billing-header: cch=1f3a;"), text("You code."), text("Well.")],
        "messages": [
            {"role": "user", "content": [text("<reminder/>"), text("Go.")]},
            {"role": "assistant", "content": turn},
            {"role": "user", "content": results},
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [TOOLS[0], TOOLS[1] | {"cache_control": {"type": "ephemeral"}}],
        "metadata": {"user_id": "u"},
        "max_tokens": 20,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    calls = [
        {"id": use["id"], "function": {"name": use["name"], "arguments": json.dumps(use["input"])}}
        for use in turn[3:]
    ]
    functions = (WEATHER, {"name": "files__list", "parameters": NO_PARAMETERS})
    chat = {
        "messages": [
            {"role": "system", "content": ["You code.", "Well."]},
            {"role": "user", "content": ["<reminder/>", "Go."]},
            {
                "role": "assistant",
                "content": "First.",
                "reasoning": "Two steps.",
                "tool_calls": calls,
            },
            {"role": "tool", "tool_call_id": "toolu_a", "content": ["x", "y"]},
            {"role": "tool", "tool_call_id": "toolu_b", "content": "Error: Denied"},
            {"role": "tool", "tool_call_id": "toolu_c", "content": ""},
            {"role": "user", "content": "Go on."},
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [{"type": "function", "function": function} for function in functions],
        "reasoning_effort": "high",
        "max_tokens": 20,
    }
    assert revealed(agent_server, PATH, body) == revealed(agent_server, CHAT_PATH, chat)
    message = answer(agent_server, body | UNSCRIPTED)
    expected = agent_server.http(CHAT_PATH, chat | UNSCRIPTED)[1]
    assert message.content[0].text == expected["choices"][0]["message"]["content"]
    assert message.usage.output_tokens == expected["usage"]["completion_tokens"]
    counted = agent_server.http("/v1/messages/count_tokens?beta=true", body)[1]
    assert counted == {"input_tokens": expected["usage"]["prompt_tokens"]}


PREFILL = {"role": "assistant", "content": "1, 2,"}
THINKS = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.mark.parametrize(
    ("fields", "chat_fields"),
    [
        ({"messages": [HI, PREFILL]}, {"messages": [HI, PREFILL], "continue_final_message": True}),
        ({"messages": [HI, PREFILL | {"content": ""}]}, {}),
        ({"thinking": {"type": "disabled"}}, {"reasoning_effort": "none"}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, THINKS),
    ],
)
def test_prefill_and_thinking_reach_the_template(agent_server, fields, chat_fields):
    given = revealed(agent_server, PATH, {"messages": [HI]} | fields)
    assert given == revealed(agent_server, CHAT_PATH, {"messages": [HI]} | chat_fields)


def test_the_budget_ends_the_thinking(agent_server):
    # The model opens its reasoning, and then writes random bytes, which never close it.
    opening, end = script(THINK[:1])["logit_bias"]
    bias = UNSCRIPTED["logit_bias"] | {opening: 100, end: -100}
    body = {"messages": [HI], "max_tokens": 30, "seed": 1}
    body |= {"logit_bias": bias, "repetition_penalty": 100}
    assert answer(agent_server, body).usage.output_tokens_details.thinking_tokens == 30
    message = answer(agent_server, body | {"thinking": {"type": "enabled", "budget_tokens": 4}})
    usage = agent_server.http(CHAT_PATH, body | THINKS | {"thinking_token_budget": 4})[1]["usage"]
    thinking_tokens = message.usage.output_tokens_details.thinking_tokens
    assert thinking_tokens == usage["completion_tokens_details"]["reasoning_tokens"] < 30


@pytest.mark.parametrize(
    ("choice", "name"),
    [({"type": "any"}, "files__list"), ({"type": "tool", "name": "weather"}, "weather")],
)
def test_a_forced_call(messages, choice, name):
    fields = ASK | {"tool_choice": choice | {"disable_parallel_tool_use": True}}
    message = messages.create(**fields, extra_body=preferring("f"))
    call = message.content[-1]
    assert (message.stop_reason, call.name) == ("tool_use", name)
    jsonschema.validate(call.input, PARAMETERS if name == "weather" else NO_PARAMETERS)


@pytest.mark.parametrize(
    ("fields", "types", "reason", "sequence"),
    [
        ({"tool_choice": {"type": "none"}}, ["text"], "end_turn", None),
        (
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            ["text", "tool_use"],
            "tool_use",
            None,
        ),
        ({"stop_sequences": ["now"]}, ["text"], "stop_sequence", "now"),
        ({"max_tokens": 1}, ["text"], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
    ],
)
def test_stop_reasons(agent_server, fields, types, reason, sequence):
    message = answer(agent_server, ASK | fields | script(SAY + CALL + SECOND_CALL))
    assert [block.type for block in message.content] == types
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


@pytest.mark.parametrize("choice", [{"type": "auto"}, {"type": "tool", "name": "weather"}])
def test_a_whole_call_outranks_the_stop_sequence_that_closes_it(agent_server, choice):
    fields = script(CALL) if choice["type"] == "auto" else preferring("f")
    fields |= {"tool_choice": choice, "stop_sequences": ["</tool_call>"]}
    message = answer(agent_server, ASK | fields)
    assert (message.stop_reason, message.stop_sequence) == ("tool_use", None)
    jsonschema.validate(message.content[-1].input, PARAMETERS)


def test_a_call_that_the_limit_cuts_is_only_streamed(messages):
    fields = ASK | {"max_tokens": 2, "extra_body": script(CALL)}
    message = messages.create(**fields)
    assert (message.stop_reason, message.content) == ("max_tokens", [])
    with messages.stream(**fields) as events:
        message = events.get_final_message()
    assert (message.stop_reason, message.content[0].name) == ("max_tokens", "weather")


@pytest.mark.parametrize(
    ("cause", "max_tokens", "reason"),
    [
        ("a stop string", 500, "stop_sequence"),
        ("the end of the sequence", 500, "end_turn"),
        ("an unescaped quote", 500, "end_turn"),
        ("an unescaped quote", 5, "max_tokens"),
    ],
)
def test_an_unfinished_call_is_not_one_to_run(agent_server, messages, cause, max_tokens, reason):
    rest, stops = UNFINISHED[cause]
    fields = ASK | {"stop_sequences": stops, "max_tokens": max_tokens}
    scripted = script(SECOND_CALL + CALL[:2] + rest)
    message = messages.create(**fields, extra_body=scripted)
    calls = [block.name for block in message.content if block.type == "tool_use"]
    assert (calls, message.stop_reason) == (["files__list"], reason)
    *events, last = stream(agent_server, PATH, fields | scripted)
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0]
    assert (events[-1]["delta"]["type"], last["error"]["type"]) == ("input_json_delta", "api_error")
    with (
        pytest.raises(anthropic.APIStatusError, match="must not be run"),
        messages.stream(**fields, extra_body=scripted) as helper,
    ):
        helper.get_final_message()


def test_structured_output(agent_server, messages):
    fields = {"model": NAME, "max_tokens": 500, "messages": [HI]}
    parsed = messages.parse(**fields, output_format=Forecast, extra_body=UNSCRIPTED).parsed_output
    assert isinstance(parsed, Forecast)
    older = {"output_format": {"type": "json_schema", "schema": PARAMETERS}}
    text = answer(agent_server, fields | older | UNSCRIPTED).content[-1].text
    jsonschema.validate(json.loads(text), PARAMETERS)


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (user(IMAGE), "`messages[0]`: the type `image`"),
        (user({"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}), "`image`"),
        (user({"type": "tool_result"}), "`tool_use_id` is missing"),
        (user(10**30), "a string or a list of blocks"),
        (user(5), "a string or a list of blocks"),
        ({"system": [{"type": "document"}]}, "`system`: the type `document`"),
        ({"messages": [{"role": "tool", "content": ""}]}, "`role` must be"),
        ({"messages": []}, "`messages` is empty"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "`web_search_20250305`"),
        ({"tools": [{"name": "f"}]}, "`tools[0]`: `input_schema`"),
        ({"tool_choice": {"type": "tool", "name": "x"}}, "`tool_choice` names a tool"),
        ({"tool_choice": "auto"}, "`tool_choice`: `type` is missing"),
        ({"thinking": {"type": "enabled"}}, "`budget_tokens` is missing"),
        ({"mcp_servers": [{"name": "m"}]}, "`mcp_servers` is not supported"),
        ({"container": "c"}, "`container` is not supported"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "`compact_20260112`"),
        ({"stop_sequences": [""]}, "each `stop_sequences`"),
        ({"temperature": -1}, "`temperature`"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(agent_server, fields, words):
    status, body = agent_server.http(PATH, ASK | fields | {"stream": True})
    error = ErrorResponse.model_validate(body, strict=True).error
    assert (status, error.type) == (400, "invalid_request_error")
    assert words in error.message


def test_another_models_name_is_not_found(messages):
    with pytest.raises(anthropic.NotFoundError, match=f"this server has `{NAME}`") as raised:
        messages.create(**ASK | {"model": "claude-haiku"})
    assert raised.value.body["error"]["type"] == "not_found_error"
