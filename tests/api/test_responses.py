"""OpenAI's Responses API, through the `openai` package and on the wire."""

import json

import jsonschema
import openai
import pytest
from openai.types.responses import Response

from support.agent_apis import (
    CALL,
    NAME,
    NO_PARAMETERS,
    PARAMETERS,
    PATCH,
    SAY,
    SECOND_CALL,
    THINK,
    UNFINISHED,
    UNSCRIPTED,
    WEATHER,
    Forecast,
    join_response,
    preferring,
    revealed,
    script,
    stream,
)

PATH, CHAT_PATH = "/v1/responses", "/v1/chat/completions"
LIST = {"name": "list", "parameters": NO_PARAMETERS}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "+" /.+/'}
TOOLS = [
    {"type": "function"} | WEATHER,
    {
        "type": "namespace",
        "name": "files",
        "description": "",
        "tools": [{"type": "function"} | LIST],
    },
    {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR},
]
CHAT_TOOLS = [
    {"type": "function", "function": f} for f in (WEATHER, LIST | {"name": "files__list"})
]
ASK = {"model": NAME, "input": "Hi", "tools": TOOLS}


@pytest.fixture
def responses(agent_server):
    with agent_server.openai() as client:
        yield client.responses


def answer(server, body):
    """Returns the response to `body`, after checking that a stream gives the same."""
    body = body | {"request_id": "r"}
    status, whole = server.http(PATH, body)
    assert status == 200, whole
    response = Response.model_validate(whole, strict=True)
    streamed = join_response(stream(server, PATH, body))
    assert (streamed.output, streamed.status) == (response.output, response.status)
    assert streamed.usage.output_tokens_details == response.usage.output_tokens_details
    return response


def test_reasoning_text_and_calls_are_items(agent_server):
    response = answer(agent_server, ASK | script(THINK + SAY + CALL + SECOND_CALL))
    reasoning, message, first, second = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Hm, yes.", "".join(SAY))
    assert (first.name, first.namespace, first.arguments) == ("weather", None, '{"zip": "8001"}')
    assert (second.name, second.namespace, second.arguments) == ("list", "files", "{}")
    assert first.call_id != second.call_id
    assert {item.status for item in response.output} == {response.status} == {"completed"}
    usage = response.usage
    assert (usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (10, len(THINK))
    assert [tool.to_dict() for tool in response.tools] == TOOLS


def test_the_packages_stream_helper_accumulates_the_answer(responses):
    fields = ASK | {"extra_body": script(THINK + SAY + CALL)}
    with responses.stream(**fields) as events:
        snapshots = {event.type: event.snapshot for event in events if hasattr(event, "snapshot")}
        final = events.get_final_response()
    assert snapshots == {
        "response.output_text.delta": "".join(SAY),
        "response.function_call_arguments.delta": '{"zip": "8001"}',
    }
    again = responses.create(**fields)
    assert final.output_text == again.output_text == "".join(SAY)
    assert again.usage.input_tokens_details.cached_tokens > again.usage.input_tokens - 17


def test_a_custom_tool_gets_and_gives_plain_text(agent_server):
    (call,) = answer(agent_server, ASK | script(PATCH)).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", '+"a"\né')
    output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
    given = json.loads(revealed(agent_server, PATH, ASK | {"input": [call.to_dict(), output]}))
    turn, result = given["messages"]
    assert turn["tool_calls"][0]["function"] == {
        "name": "patch",
        "arguments": {"input": call.input},
    }
    assert (result["tool_call_id"], result["content"]) == (call.call_id, "Done")
    assert GRAMMAR["definition"] in given["tools"][2]["function"]["description"]


def test_a_custom_tools_regular_expression_is_enforced(agent_server):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[0-9]{3}|no"}
    fields = {"tools": [TOOLS[2] | {"format": grammar}], "tool_choice": TOOLS[2]}
    (call,) = answer(agent_server, ASK | fields | UNSCRIPTED).output
    assert call.input == "no" or (call.input.isdigit() and len(call.input) == 3)


def test_a_history_like_codexs_gives_the_prompt_and_tokens_of_the_equal_chat(agent_server):
    def text(role, *parts, type="input_text"):
        content = [{"type": type, "text": part} for part in parts]
        return {"type": "message", "role": role, "content": content}

    arguments = '{"zip": "1", "days": 123456789012345678901234567890}'
    thought = [{"type": "reasoning_text", "text": "Two steps."}]
    items = [
        text("developer", "Be careful."),
        text("user", "<cwd>/</cwd>", "Go."),
        {"type": "reasoning", "id": "rs_0", "summary": [], "encrypted_content": "gAAA"},
        {"type": "reasoning", "summary": [], "content": thought, "encrypted_content": None},
        text("assistant", "First.", type="output_text") | {"phase": "commentary"},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": arguments},
        {"role": "assistant", "content": "Second."},
        {"type": "function_call", "call_id": "b", "name": "list", "namespace": "files"},
        {"type": "function_call_output", "call_id": "a", "output": "Sunny"},
        {"type": "function_call_output", "call_id": "b", "output": text("", "x", "y")["content"]},
        {
            "type": "agent_message",
            "content": [{"type": "encrypted_content", "encrypted_content": "Ok"}],
        },
        {"type": "additional_tools", "role": "developer", "tools": TOOLS[1:2]},
    ]
    body = {
        "instructions": "You code.",
        "input": items,
        "tools": TOOLS[:1],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "high", "summary": "auto"},
        "max_output_tokens": 20,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "client_metadata": {"window": "0"},
    }
    calls = [
        {"id": "a", "function": {"name": "weather", "arguments": arguments}},
        {"id": "b", "function": {"name": "files__list"}},
    ]
    turn = {"content": ["First.", "Second."], "reasoning": "Two steps.", "tool_calls": calls}
    messages = [
        {"role": "system", "content": "You code."},
        {"role": "developer", "content": "Be careful."},
        {"role": "user", "content": ["<cwd>/</cwd>", "Go."]},
        {"role": "assistant"} | turn,
        {"role": "tool", "tool_call_id": "a", "content": "Sunny"},
        {"role": "tool", "tool_call_id": "b", "content": ["x", "y"]},
        {"role": "user", "content": "Ok"},
    ]
    chat = {"messages": messages, "tools": CHAT_TOOLS, "reasoning_effort": "high", "max_tokens": 20}
    assert revealed(agent_server, PATH, body) == revealed(agent_server, CHAT_PATH, chat)
    response = answer(agent_server, body | UNSCRIPTED)
    expected = agent_server.http(CHAT_PATH, chat | UNSCRIPTED)[1]
    assert response.output_text == expected["choices"][0]["message"]["content"] != ""
    assert response.usage.total_tokens == expected["usage"]["total_tokens"]
    counted = agent_server.http(PATH + "/input_tokens", body)[1]
    assert counted["input_tokens"] == expected["usage"]["prompt_tokens"]


def test_an_unfinished_last_message_is_continued(agent_server):
    messages = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2,"}]
    body = {"input": [messages[0], messages[1] | {"status": "incomplete"}]}
    chat = {"messages": messages, "continue_final_message": True}
    assert revealed(agent_server, PATH, body) == revealed(agent_server, CHAT_PATH, chat)


def allowed(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": list(tools)}


@pytest.mark.parametrize(
    ("choice", "preferred", "name"),
    [
        ("required", "w", "weather"),
        ("required", "f", "list"),
        ({"type": "function", "name": "weather"}, "f", "weather"),
        ({"type": "function", "name": "list"}, "w", "list"),
        (allowed("required", {"type": "function", "name": "weather"}), "f", "weather"),
        (allowed("required", {"type": "namespace", "name": "files"}), "w", "list"),
    ],
)
def test_a_forced_call(responses, choice, preferred, name):
    fields = ASK | {"tools": TOOLS[:2], "tool_choice": choice, "parallel_tool_calls": False}
    call = responses.create(**fields, extra_body=preferring(preferred)).output[-1]
    assert call.name == name
    schema = PARAMETERS if name == "weather" else NO_PARAMETERS
    jsonschema.validate(json.loads(call.arguments), schema)


@pytest.mark.parametrize(
    ("fields", "types"),
    [
        ({"tool_choice": "none"}, ["reasoning", "message"]),
        ({"tool_choice": allowed("auto")}, ["reasoning", "message"]),
        ({"parallel_tool_calls": False}, ["reasoning", "function_call"]),
        ({"include_reasoning": False}, ["function_call", "function_call"]),
    ],
)
def test_fields_that_leave_items_out(agent_server, fields, types):
    response = answer(agent_server, ASK | fields | script(THINK + CALL + SECOND_CALL))
    assert [item.type for item in response.output] == types


def test_structured_output(responses):
    fields = {"model": NAME, "input": "Hi", "text_format": Forecast, "extra_body": UNSCRIPTED}
    parsed = responses.parse(**fields).output_parsed
    with responses.stream(**fields) as events:
        assert isinstance(parsed, Forecast) and events.get_final_response().output_parsed == parsed


@pytest.mark.parametrize(
    ("tokens", "type"), [(2, "reasoning"), (4, "message"), (7, "function_call")]
)
def test_the_limit_on_tokens_leaves_the_last_item_incomplete(agent_server, tokens, type):
    response = answer(
        agent_server, ASK | script(THINK + SAY + CALL) | {"max_output_tokens": tokens}
    )
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    *others, last = response.output
    assert (last.type, last.status) == (type, "incomplete")
    assert all(item.status == "completed" for item in others)
    assert response.usage.output_tokens_details.reasoning_tokens == min(tokens, len(THINK))


def whole_and_streamed(server, body):
    """Returns both responses to `body`, whose items may differ in their order."""
    whole = Response.model_validate(server.http(PATH, body)[1], strict=True)
    return whole, join_response(stream(server, PATH, body))


@pytest.mark.parametrize(
    ("pieces", "message"), [(CALL + SAY[:1], "incomplete"), (SAY[:1] + CALL, "completed")]
)
def test_the_limit_on_tokens_leaves_a_whole_call_completed(agent_server, pieces, message):
    body = ASK | script(pieces) | {"max_output_tokens": len(pieces)}
    for response in whole_and_streamed(agent_server, body):
        statuses = {item.type: item.status for item in response.output}
        assert statuses == {"function_call": "completed", "message": message}
        assert response.status == "incomplete"


@pytest.mark.parametrize("cause", UNFINISHED)
def test_an_unfinished_call_leaves_the_response_incomplete(agent_server, cause):
    rest, stops = UNFINISHED[cause]
    body = ASK | script(CALL[:2] + rest) | {"stop": stops}
    for response in whole_and_streamed(agent_server, body):
        (call,) = (item for item in response.output if item.type == "function_call")
        assert call.arguments.startswith('{"zip": "80') and not call.arguments.endswith("}")
        assert (call.status, response.status) == ("incomplete", "incomplete")
        assert response.incomplete_details is response.completed_at is None


@pytest.mark.parametrize("fields", [{}, {"max_output_tokens": 1}])
def test_an_unfinished_call_of_a_custom_tool_has_no_input(agent_server, fields):
    response = answer(agent_server, ASK | script(PATCH[:1]) | fields)
    (call,) = response.output
    assert (call.input, call.status, response.status) == ("", "incomplete", "incomplete")


IMAGE = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"conversation": {"id": "c"}}, "conversation", "stores nothing"),
        ({"background": True}, "background", "stores nothing"),
        ({"prompt": {"id": "p"}}, "prompt", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "m"}]}, "input[0]", "item_reference"),
        ({"input": [{"id": "m"}]}, "input[0]", "item_reference"),
        ({"input": [IMAGE]}, "input[0]", "input_image"),
        ({"input": [{"type": "web_search_call"}]}, "input[0]", "web_search_call"),
        ({"input": [{"role": "user", "content": 5}]}, "input[0]", "must be a string"),
        ({"instructions": 10**30}, "instructions", "must be a string"),
        ({"tools": [TOOLS[1] | {"name": "n" * 256}]}, "tools[0]", "at most 256 bytes"),
        ({"input": []}, "input", "`input` is empty"),
        ({"input": None}, "input", "a string or a list"),
        ({"tools": [*TOOLS, {"type": "web_search"}]}, "tools[3]", "web_search"),
        ({"tools": [TOOLS[0]] * 2}, "tools[1]", "two tools"),
        ({"tools": CHAT_TOOLS}, "tools[0]", "`name` is missing"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "file_search"),
        ({"tool_choice": allowed("auto", {"type": "function", "name": "x"})}, "tool_choice", "`x`"),
        ({"include": ["message.output_text.logprobs"]}, "include", "logprobs"),
        ({"top_logprobs": 2}, "top_logprobs", "not supported"),
        ({"text": {"verbosity": "low"}}, "text.verbosity", "not supported"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "`schema` is missing"),
        ({"context_management": [{"type": "compaction"}]}, "context_management", "not supported"),
        ({"max_output_tokens": -1}, "max_output_tokens", "`max_output_tokens` must not be"),
        ({"reasoning": {"effort": 1}}, "reasoning.effort", "must be a string"),
        ({"n": 2}, "n", "must be 1"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(agent_server, fields, param, words):
    status, body = agent_server.http(PATH, ASK | fields | {"stream": True})
    assert (status, body["error"]["param"]) == (400, param)
    assert words in body["error"]["message"]


def test_a_response_is_not_stored(responses):
    response = responses.create(**ASK, store=True, extra_body=script(SAY))
    assert response.to_dict()["store"] is False
    for method in (responses.retrieve, responses.delete, responses.cancel):
        with pytest.raises(openai.NotFoundError, match="stores no responses"):
            method(response.id)


@pytest.mark.parametrize(("pieces", "tokens"), [(THINK + SAY, 3), (SAY, 0), (SAY + THINK[2:], 0)])
def test_a_chat_completion_counts_its_reasoning(agent_server, pieces, tokens):
    body = {"messages": [{"role": "user", "content": "Hi"}], "n": 2} | script(pieces)
    usage = agent_server.http(CHAT_PATH, body)[1]["usage"]
    assert usage["completion_tokens_details"] == {"reasoning_tokens": 2 * tokens}
