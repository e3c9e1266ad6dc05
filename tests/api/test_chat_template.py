"""Chat templates give the same prompts as in transformers, byte for byte."""

import copy
import json
import math

import pytest
import shardwell_pb2 as pb
from tokenizers import processors
from transformers import PreTrainedTokenizerFast

from support import jinja_cases, tiny
from support.harness import PATIENCE, refusal
from support.published import real_model

HELLO = [{"role": "user", "content": "Hello"}]
PARAMETERS = {
    "type": "object",
    "properties": {
        "where": {"type": "string", "description": 'A town, like <é> or "l\'Île" & so on'},
        "days": {"type": "integer", "maximum": 2**64 - 1, "default": None},
        "accuracy": {"type": "number", "enum": [0.5, 1.0, 1e-7]},
    },
    "required": ["where"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "<é>", "parameters": PARAMETERS}}
    for name in ("weather", "tides")
]
CALL = {"name": "weather", "arguments": '{"where": "Zürich", "days": [1, 2.0, {"z": true}]}'}
PLAIN = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "{{ 7 * 7 }} 日本語\n"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\n49 "},
    {"role": "user", "content": "Why?"},
]
CALLING = [
    *PLAIN,
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": " Ask. ",
        "tool_calls": [{"id": f"call_00{i}", "type": "function", "function": CALL} for i in "12"],
    },
    {"role": "tool", "tool_call_id": "call_001", "content": '{"sun": "☀"}'},
    {"role": "tool", "tool_call_id": "call_002", "content": "rain"},
]
PARTS = [{"role": "user", "content": [{"type": "text", "text": t} for t in ("One ", "two")]}]


def oracle_tokens(oracle, messages, chat_template_kwargs=None, **fields):
    """Returns transformers' tokens for a chat. It takes a call's arguments as an object."""
    messages = copy.deepcopy(messages)
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"] = CALL | {"arguments": json.loads(CALL["arguments"])}
    fields.setdefault("add_generation_prompt", "continue_final_message" not in fields)
    fields |= chat_template_kwargs or {}
    return oracle.apply_chat_template(messages, return_dict=False, **fields)


def server_tokens(server, messages, **fields):
    """Returns the server's tokens for a chat."""
    status, answer = server.http("/tokenize", {"messages": messages} | fields)
    assert status == 200, answer
    return answer["tokens"]


def checkpoint(folder, template):
    """Writes a model with this template, and returns transformers' tokenizer for it.

    The tokenizer adds a BOS token, which templates also write.
    """
    tokenizer = tiny.build_byte_model(folder, special=["<bos>"])
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 257)])
    oracle = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )
    oracle.save_pretrained(folder)
    return oracle


def test_the_real_models_prompts(chat_server):
    oracle = PreTrainedTokenizerFast.from_pretrained(real_model())
    for messages in (HELLO, PLAIN, PLAIN[1:3]):
        for fields in ({}, {"tools": TOOLS}, {"continue_final_message": True}):
            assert server_tokens(chat_server, messages, **fields) == oracle_tokens(
                oracle, messages, **fields
            )
    # transformers fails on the developer role, on null content and on content parts.
    said = [{"role": "developer", "content": None}, *PARTS]
    meant = [{"role": "system", "content": ""}, {"role": "user", "content": "One \ntwo"}]
    assert server_tokens(chat_server, said) == oracle_tokens(oracle, meant)


@pytest.mark.parametrize("name", ["tagged", "alternating", "macros"])
def test_templates_like_those_of_each_family(launch, tmp_path, name):
    oracle = checkpoint(tmp_path, (tiny.DATA / f"templates/{name}.jinja").read_text())
    assert (tmp_path / "chat_template.jinja").exists()
    server = launch.serve(tmp_path, load_format="dummy")
    # Under that template, transformers loses a system prompt when a tool's message is the last.
    calling = CALLING[1:] if name == "alternating" else CALLING
    for messages in [HELLO, PLAIN, calling] + [PARTS] * (name == "macros"):
        for fields in (
            {},
            {"tools": TOOLS},
            {"add_generation_prompt": False},
            {"continue_final_message": True},
            {"chat_template_kwargs": {"enable_thinking": False, "today": [1]}},
        ):
            ids = server_tokens(server, messages, **fields)
            assert oracle.decode(ids) == oracle.decode(oracle_tokens(oracle, messages, **fields))
            assert ids.count(oracle.bos_token_id) == 1
    body = {"messages": PLAIN, "max_tokens": 1, "return_token_ids": True}
    assert server.http("/v1/chat/completions", body)[1]["prompt_token_ids"] == oracle_tokens(
        oracle, PLAIN
    )
    if name == "alternating":
        assert server_tokens(server, HELLO * 2) == oracle_tokens(
            oracle, [{"role": "user", "content": "Hello\n\nHello"}]
        )
        narrated = [{"role": "narrator", "content": "Night."}, *HELLO]
        status, answer = server.http("/v1/chat/completions", {"messages": narrated})
        assert status == 400
        assert "line 15: Turns must alternate, and turn 0 does not" in answer["error"]["message"]


@pytest.mark.parametrize("saved_as", ["files", "a list in the config"])
def test_a_template_of_its_own_for_tools(launch, tmp_path, saved_as):
    templates = {"default": "{{ messages }}", "tool_use": "{{ tools }}{{ eos_token }}"}
    oracle = checkpoint(tmp_path, templates)
    if saved_as != "files":
        oracle.save_pretrained(tmp_path, save_jinja_files=False)
        (tmp_path / "chat_template.jinja").unlink()
    server = launch.serve(tmp_path, load_format="dummy")
    for fields in ({}, {"tools": TOOLS}):
        assert server_tokens(server, HELLO, **fields) == oracle_tokens(oracle, HELLO, **fields)


def test_variables_that_are_not_finite_print_as_in_transformers(launch, tmp_path):
    oracle = checkpoint(tmp_path, "{{ limit }} {{ limit | tojson }} {{ more }} {{ more | tojson }}")
    server = launch.serve(tmp_path, load_format="dummy")
    variables = {"limit": math.inf, "more": [-math.inf, math.nan]}
    ids = server_tokens(server, HELLO, chat_template_kwargs=variables)
    assert oracle.decode(ids) == "inf Infinity [-inf, nan] [-Infinity, NaN]"
    assert ids == oracle_tokens(oracle, HELLO, chat_template_kwargs=variables)


def serve_cases(launch, folder, cases):
    """Serves a template that holds every case.

    Returns transformers' tokenizer, and a function from a case's index to a future of the server's
    rendering.
    """
    branches = (f"{{% if case == {i} %}}|{case}|{{% endif %}}" for i, case in enumerate(cases))
    oracle = checkpoint(folder, "".join(branches))
    server = launch.serve(folder, load_format="dummy")

    def render(case):
        chat = pb.Chat(messages=HELLO)
        chat.template_kwargs_json = json.dumps(jinja_cases.VARIABLES | {"case": case})
        return server.stub.Tokenize.future(pb.TokenizeRequest(chat=chat), timeout=PATIENCE)

    return oracle, render


def expected_of(oracle, case):
    """Returns transformers' rendering of a case, or raises as it does."""
    template, variables = f"|{case}|", jinja_cases.VARIABLES
    return oracle.apply_chat_template(HELLO, chat_template=template, tokenize=False, **variables)


def test_every_construct(launch, tmp_path):
    oracle, render = serve_cases(launch, tmp_path, jinja_cases.BY_HAND)
    for i, case in enumerate(jinja_cases.BY_HAND):
        assert render(i).result().text == expected_of(oracle, case), case


def test_random_templates(launch, tmp_path):
    cases = jinja_cases.at_random(500)
    oracle, render = serve_cases(launch, tmp_path, cases)
    failures = 0
    for i, case in enumerate(cases):
        try:
            expected = expected_of(oracle, case)
        except Exception:
            failures += 1
            assert render(i).exception() is not None, case
        else:
            assert render(i).result().text == expected, case
    assert 50 < failures < 400


def test_a_template_that_runs_away_is_stopped(launch, tmp_path):
    grow = (
        "{% set n = namespace(v=START) %}{% for i in range(9999) %}{% set n.v = NEXT %}{% endfor %}"
    )
    cases = {
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}": "steps",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "deeper than",
        "{% for i in range(99999) %}{{ s * 99 }}{% endfor %}": "longer than 33554432 bytes",
        grow.replace("START", "s").replace("NEXT", "n.v ~ n.v"): "longer than 33554432 bytes",
        grow.replace("START", "[]").replace("NEXT", "[n.v]"): "nested deeper",
        grow.replace("START", "[]").replace("NEXT", "n.v + [s * 9999]"): "needs more than",
        "{{ range(10 ** 9) }}": "longer than 100000",
        "{{ xs.append(1) }}": "`append` is undefined",
        "{{ s.__class__.__mro__ }}": "`__class__` is undefined",
    }
    _, render = serve_cases(launch, tmp_path, cases)
    for i, message in enumerate(cases.values()):
        assert message in render(i).details()


def test_the_flag_replaces_a_broken_template(launch, tmp_path):
    oracle = checkpoint(tmp_path, "\n{% if messages %}")
    server = launch.serve(tmp_path, load_format="dummy")
    assert "line 2: expected `endif`" in server.log
    assert server.generate("a", max_tokens=1).usage.completion_tokens == 1
    assert "`endif`" in server.http("/tokenize", {"messages": HELLO})[1]["error"]["message"]

    given = tmp_path / "given.jinja"
    assert str(given) in refusal(tmp_path, load_format="dummy", chat_template=given)
    given.write_bytes(b"\xef\xbb\xbf{{ messages[0].content }}\r\n{{ a }}{{ b }}\r\n")
    defaults = '{"a": 1, "b": 2}'
    server = launch.serve(
        tmp_path, load_format="dummy", chat_template=given, default_chat_template_kwargs=defaults
    )
    assert oracle.decode(server_tokens(server, HELLO, chat_template_kwargs={"b": 3})) == "Hello\n13"
