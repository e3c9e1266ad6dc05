"""A scripted model for the Responses and Messages APIs, and strict readers of their streams."""

import json

import anthropic
import pydantic
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

from support import tiny
from support.harness import post
from support.large_answers import response_on

NAME = "an agent/model"
# The prompt is all that the template is given. With `reveal`, an error's message shows it.
TEMPLATE = """{#- <tool_call> </think> -#}
{%- set given = {"tools": tools, "thinking": enable_thinking | default(none),
                 "effort": reasoning_effort | default(none),
                 "new_turn": add_generation_prompt, "messages": messages} | tojson -%}
{{- raise_exception(given) if reveal else given -}}"""

# Each of these strings is one token.
THINK = ["<think>\nHm,", " yes.", "\n</think>\n\n"]
SAY = ['Let me "look"', " — now."]
CALL = ["<tool_call>", '\n{"name": "weather", "arguments": {"zip": "80', '01"}}\n</tool_call>']
SECOND_CALL = ['\n<tool_call>\n{"name": "files__list", "arguments": {}}\n</tool_call>']
PATCH = [
    '<tool_call>\n{"name": "patch", "arguments": {"input": "+\\"a',
    '\\"\\n\\u00e9"}}\n</tool_call>',
]
WORDS = [*THINK, *SAY, *CALL, *SECOND_CALL, *PATCH]
EOS = 256
# Ways to leave a call unfinished after its first two pieces: what follows them, and stop strings.
UNFINISHED = {
    "a stop string": (CALL[2:], ["01"]),
    "the end of the sequence": ([], []),
    "an unescaped quote": (SAY, []),
}

PARAMETERS = {
    "type": "object",
    "properties": {"zip": {"type": "string", "maxLength": 6}, "days": {"enum": [1, 2]}},
    "required": ["zip"],
    "additionalProperties": False,
}
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
WEATHER = {"name": "weather", "description": "Looks outside.", "parameters": PARAMETERS}


class Forecast(pydantic.BaseModel):
    sunny: bool
    windy: bool


def serve(launch, folder):
    """Starts the scripted model, with a KV pool that is smaller than its context."""
    tiny.build_byte_model(folder, WORDS, template=TEMPLATE)
    return launch.serve(
        folder, load_format="dummy", served_model_name=NAME, kv_cache_memory_bytes="2MiB"
    )


def script(pieces):
    """Returns the fields that make the model write these of WORDS, and then stop."""
    ids = [EOS + 1 + WORDS.index(piece) for piece in pieces] + [EOS]
    # Each is the likeliest token until it has been generated, and the penalty then rules it out.
    bias = {id: 100 - 8 * i for i, id in enumerate(ids)}
    return {"logit_bias": bias, "repetition_penalty": 100, "temperature": 0, "seed": 1}


# The fields that make the model sample at random, but never one of WORDS.
UNSCRIPTED = {"seed": 7, "logit_bias": {EOS + 1 + i: -100 for i in range(len(WORDS))}}


def preferring(letter):
    """Returns the fields that make the model write this letter wherever it may."""
    # The vocabulary begins with the printable ASCII characters, from "!".
    return UNSCRIPTED | {"logit_bias": UNSCRIPTED["logit_bias"] | {ord(letter) - ord("!"): 30}}


def anthropic_client(server, **credentials):
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        **credentials or {"api_key": "none"},
    )


def revealed(server, path, body):
    """Returns what the chat template is given for a request."""
    variables = body.get("chat_template_kwargs", {}) | {"reveal": True}
    status, answer = server.http(path, body | {"chat_template_kwargs": variables})
    message = answer["error"]["message"]
    assert status == 400 and '{"tools"' in message, message
    # The text keeps the order of the keys, which decides the prompt.
    return message[message.index('{"tools"') :]


def named_events(body):
    """Returns the JSON of each server-sent event, which must be named after its type."""
    events = []
    *texts, rest = body.decode().split("\n\n")
    assert rest == ""
    for text in texts:
        name, data = text.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == "event: " + events[-1]["type"]
    return events


def stream(server, path, body):
    """Returns the events of a stream."""
    with post(server, body | {"stream": True}, path) as connection:
        response = response_on(connection)
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        return named_events(response.read())


RESPONSE_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
MESSAGE_EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
# For each type of item: the prefix of the events with its text, and that text's key.
TEXT_EVENTS = {
    "reasoning": ("response.reasoning_text", "text"),
    "message": ("response.output_text", "text"),
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}


def join_item(events, index):
    """Checks and removes the events of one item at the start of `events`. Returns the item."""
    added = events.pop(0)
    assert (added["type"], added["output_index"]) == ("response.output_item.added", index)
    item = added["item"]
    prefix, key = TEXT_EVENTS[item["type"]]

    def take(type):
        event = events.pop(0)
        assert (event["type"], event["output_index"]) == (type, index)
        assert event.get("item_id", item["id"]) == item["id"]
        return event

    holder = item
    if "content" in item:
        holder = take("response.content_part.added")["part"]
        item["content"].append(holder)
    while events[0]["type"] == prefix + ".delta":
        holder[key] += take(prefix + ".delta")["delta"]
    assert take(prefix + ".done")[key] == holder[key]
    if "content" in item:
        assert take("response.content_part.done")["part"] == holder
    done = take("response.output_item.done")["item"]
    assert item["status"] == "in_progress" and done == item | {"status": done["status"]}
    return done


def join_response(events):
    """Checks the types and the order of a Responses stream. Returns the last event's response."""
    for number, event in enumerate(events):
        assert RESPONSE_EVENT.validate_python(event, strict=True).sequence_number == number
    created, progress, *middle, last = events
    assert (created["type"], progress["type"]) == ("response.created", "response.in_progress")
    assert created["response"]["output"] == []
    middle = [event for event in middle if event["type"] != "response.in_progress"]
    items = []
    while middle:
        items.append(join_item(middle, len(items)))
    response = last["response"]
    assert (last["type"], response["output"]) == ("response." + response["status"], items)
    assert response["id"] == created["response"]["id"]
    return Response.model_validate(response, strict=True)


def join_message(events):
    """Checks the types and the order of a Messages stream. Returns the message that it makes."""
    events = [event for event in events if event["type"] != "ping"]
    for event in events:
        MESSAGE_EVENT.validate_python(event, strict=True)
    start, *middle, delta, stop = events
    assert [e["type"] for e in (start, delta, stop)] == [
        f"message_{name}" for name in ("start", "delta", "stop")
    ]
    message, block = start["message"], None
    for event in middle:
        assert event["index"] == len(message["content"])
        assert (block is None) == (event["type"] == "content_block_start")
        if event["type"] == "content_block_start":
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            ((key, text),) = (item for item in event["delta"].items() if item[0] != "type")
            block[key] = block.get(key, "") + text
        else:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            message["content"].append(block)
            block = None
    assert block is None
    assert message["usage"]["input_tokens"] == delta["usage"]["input_tokens"]
    return Message.model_validate(message | delta["delta"] | {"usage": delta["usage"]}, strict=True)
