"""Prompt logprobs, truncation and allowed tools, and that no field is ignored by mistake."""

import inspect
import json
import re

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer, processors

from support import tiny
from support.harness import ROOT, Launcher, post
from support.large_answers import events_of, response_on

COMPLETIONS, CHATS = "/v1/completions", "/v1/chat/completions"
TEMPLATE = (
    "{# <tool_call> #}{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{{ messages[0].content }}"
)
# These are one token each, and together a call of the tool `rm`.
CALL = ["<tool_call>", '\n{"name": "rm", "arguments": {}}\n</tool_call>']
TOOLS = {name: {"type": "function", "function": {"name": name}} for name in ("ls", "rm", "wc")}
MESSAGES = [{"role": "user", "content": "Hé!"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose tokenizer puts one special token before a text, and one after it."""
    folder = tmp_path_factory.mktemp("fields")
    tokenizer = tiny.build_byte_model(folder, CALL, ["<s>", "</s>"], TEMPLATE)
    special = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=special)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def server(folder):
    with Launcher() as launch:
        yield launch.serve(folder, load_format="dummy", max_model_len=256)


def ask(server, path, **body):
    status, answer = server.http(path, body)
    assert status == 200, answer
    return answer


def streamed(server, path, **body):
    """Returns the events of a stream, without [DONE]."""
    with post(server, body | {"stream": True}, path) as connection:
        return events_of(response_on(connection).read())[:-1]


def test_prompt_logprobs_match_transformers_and_have_true_ranks(tiny_server, llama):
    oracle = Tokenizer.from_file(str(llama / "tokenizer.json"))
    prompt = tiny.prompt(60)
    fields = {"prompt": prompt, "max_tokens": 1, "prompt_logprobs": 20}
    first, *positions = ask(tiny_server, COMPLETIONS, **fields)["choices"][0]["prompt_logprobs"]
    assert first is None
    assert [int(next(iter(position))) for position in positions] == prompt[1:]
    own = [next(iter(position.values())) for position in positions]
    expected = tiny.record("llama")["logprobs"][:59]
    np.testing.assert_allclose([entry["logprob"] for entry in own], expected, atol=1e-4)
    assert {entry["rank"] is None for entry in own} == {True, False}
    for position in positions:
        ordered = sorted(position.values(), key=lambda entry: -entry["logprob"])
        assert [entry["rank"] for entry in ordered] == [*range(1, 21), None][: len(ordered)]
        assert all(e["decoded_token"] == oracle.id_to_token(int(id)) for id, e in position.items())


@pytest.mark.parametrize("top", [0, 2])
def test_prompt_logprobs_in_completions_and_chats(server, tokenizer, top):
    ids = tokenizer.encode("Hé!", add_special_tokens=False).ids
    fields = {"prompt_logprobs": top, "n": 2, "max_tokens": 3, "seed": 1}
    chat = ask(server, CHATS, messages=MESSAGES, **fields)
    expected = chat["prompt_logprobs"]
    assert "prompt_token_ids" not in chat
    for position, scored in zip(expected[1:], server.score(ids, top), strict=True):
        assert {int(id): entry["logprob"] for id, entry in position.items()} == {
            entry.token_id: entry.logprob for entry in (scored.chosen, *scored.top)
        }
    assert expected[1][str(ids[1])]["decoded_token"] == "\ufffd"
    first, *later = streamed(server, CHATS, messages=MESSAGES, **fields)
    assert first["prompt_logprobs"] == expected
    assert not any("prompt_logprobs" in event for event in later)

    fields["prompt"] = [[5], ids]
    each = [[None], [None], expected, expected]
    assert [c["prompt_logprobs"] for c in ask(server, COMPLETIONS, **fields)["choices"]] == each
    parts = [event["choices"][0] for event in streamed(server, COMPLETIONS, **fields)]
    parts.sort(key=lambda part: part["index"])
    assert [part["prompt_logprobs"] for part in parts if "prompt_logprobs" in part] == each


@pytest.mark.parametrize(("logprobs", "prompt_logprobs"), [(1, 3), (3, 1)])
def test_echo_and_prompt_logprobs_each_list_their_own_number(server, logprobs, prompt_logprobs):
    def choice(**fields):
        return ask(server, COMPLETIONS, prompt="abcd", max_tokens=0, **fields)["choices"][0]

    def listed(choice):
        return [list(position) for position in choice["prompt_logprobs"][1:]]

    both = choice(echo=True, logprobs=logprobs, prompt_logprobs=prompt_logprobs)
    assert both["logprobs"] == choice(echo=True, logprobs=logprobs)["logprobs"]
    assert listed(both) == listed(choice(prompt_logprobs=prompt_logprobs))


@pytest.mark.parametrize("side", [None, "left", "right"])
def test_truncation_matches_tokenizers(server, tokenizer, side):
    def kept(path, length, **fields):
        fields |= {"truncate_prompt_tokens": length, "truncation_side": side, "max_tokens": 6}
        answer = ask(server, path, return_token_ids=True, **fields)
        return (answer if path == CHATS else answer["choices"][0])["prompt_token_ids"]

    # The last text is far longer than the part of a prompt that is otherwise tokenized.
    for text, length in ("abcdef", 3), ("abcdef", 7), ("abcdef", 99), ("ab cd." * 9000, -1):
        tokenizer.enable_truncation(250 if length == -1 else length, direction=side or "left")
        assert kept(COMPLETIONS, length, prompt=text) == tokenizer.encode(text).ids
        bare = tokenizer.encode(text, add_special_tokens=False).ids
        assert kept(COMPLETIONS, length, prompt=text, add_special_tokens=False) == bare
        assert kept(CHATS, length, messages=[{"role": "user", "content": text}]) == bare
    assert kept(COMPLETIONS, 2, prompt=[1, 2, 3]) == ([1, 2] if side == "right" else [2, 3])
    # These leave room for the special tokens alone, and not even for them.
    special = [tokenizer.token_to_id(token) for token in ("<s>", "</s>")]
    assert kept(COMPLETIONS, 2, prompt="abc") == special
    assert kept(COMPLETIONS, 1, prompt="abc") == [special[0 if side == "right" else 1]]


def allowing(mode, *names):
    tools = [TOOLS[name] for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


def test_only_the_allowed_tools_are_called(server, tokenizer):
    # Each token is the likeliest until it has been generated, and the penalty then rules it out.
    script = {tokenizer.token_to_id(t): 100 - 10 * i for i, t in enumerate([*CALL, "<eos>"])}

    def called(tool_choice, bias=script):
        with server.openai() as client:
            answer = client.chat.completions.create(
                model="",
                messages=MESSAGES,
                tools=list(TOOLS.values()),
                tool_choice=tool_choice,
                logit_bias=bias,
                seed=1,
                n=16,
                extra_body={"repetition_penalty": 100, "return_token_ids": True},
            )
        assert tokenizer.decode(answer.prompt_token_ids) == "lsrmwcHé!"
        return {call.function.name for c in answer.choices for call in c.message.tool_calls or []}

    assert called("auto") == called(allowing("auto", "rm", "wc")) == {"rm"}
    assert called(allowing("auto", "ls", "wc")) == {"ls", "wc"}
    assert called(allowing("auto")) == set()
    silent = {tokenizer.token_to_id("<eos>"): 100}
    assert called(allowing("auto", "ls"), silent) == set()
    assert called(allowing("required", "ls", "wc"), silent) == {"ls", "wc"}
    flat = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "wc"}]}
    assert called(flat) == {"wc"}


def test_over_grpc_a_named_tool_must_be_allowed(server):
    chat = {"messages": MESSAGES, "tools_json": json.dumps(list(TOOLS.values()))}
    chat |= {"allowed_tools": ["ls", "wc"]}
    (call,) = server.generate("", chat=chat | {"tool_name": "wc"}).choices[0].tool_calls
    assert call.name == "wc"
    assert "`allowed_tools` lacks" in server.start("", chat=chat | {"tool_name": "rm"}).details()


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("prompt_logprobs", 21, "0 to 20"),
        ("prompt_logprobs", -1, "0 to 20"),
        ("truncation_side", "middle", '"left" or "right"'),
        ("tool_choice", allowing("auto", "wc"), "`tools` lacks: `wc`"),
        ("tool_choice", allowing("required"), "has no tool"),
        ("tool_choice", allowing("any", "ls"), "`mode`"),
        ("tool_choice", allowing("auto", *["ls"] * 1025), "limit is 1024"),
        ("tool_choice", {"type": "allowed_tools"}, "list of `tools`"),
        ("guided_grammar", 5, "must be a string"),
        ("structured_outputs", {"whitespace_pattern": " "}, "`whitespace_pattern`"),
        ("logprob_token_ids", [1], "not supported"),
        ("return_prompt_text", True, "/detokenize"),
        ("ec_transfer_params", {"a": 1}, "not supported"),
        ("repetition_detection", {"max_pattern_size": 3, "min_count": 2}, "not supported"),
        ("verbosity", "low", "not supported"),
        ("function_call", {"name": "ls"}, "use `tool_choice`"),
        ("web_search_options", {}, "not supported"),
        ("best_of", 2, "use `n`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_done_is_refused_by_name(server, field, value, words):
    status, answer = server.http(
        CHATS, {"messages": MESSAGES, "tools": [TOOLS["ls"]], field: value}
    )
    assert (status, answer["error"]["param"]) == (400, field)
    assert words in answer["error"]["message"]


@pytest.mark.parametrize(
    ("kind", "value"), [("regex", "a"), ("choice", ["a"]), ("grammar", 'root ::= "a"')]
)
def test_a_format_that_is_given_twice_is_refused(server, kind, value):
    body = {"prompt": "a", f"guided_{kind}": value, "structured_outputs": {kind: value}}
    assert "only one kind" in server.http(COMPLETIONS, body)[1]["error"]["message"]


def test_a_grammar_is_read_from_either_field(server):
    grammar = 'root ::= "(" root ")" | "x"'
    for fields in {"guided_grammar": grammar}, {"structured_outputs": {"grammar": grammar}}:
        answer = ask(server, COMPLETIONS, prompt="a", n=8, seed=1, max_tokens=200, **fields)
        for text in (choice["text"] for choice in answer["choices"]):
            assert text == "(" * (len(text) // 2) + "x" + ")" * (len(text) // 2)


def test_default_values_change_nothing(server):
    defaults = {
        "allowed_token_ids": [],
        "bad_words": [],
        "best_of": 1,
        "function_call": "none",
        "guided_grammar": "",
        "logprob_token_ids": [],
        "modalities": ["text"],
        "prompt_logprobs": None,
        "repetition_detection": {"max_pattern_size": 0, "min_pattern_size": 0, "min_count": 0},
        "return_prompt_text": False,
        "structured_outputs": {"grammar": None, "disable_any_whitespace": False},
        "thinking_token_budget": -1,
        "truncation_side": "right",
        "use_beam_search": False,
        "verbosity": "medium",
    }
    body = {"messages": MESSAGES, "seed": 1, "max_tokens": 8}
    assert (
        ask(server, CHATS, **body, **defaults)["choices"] == ask(server, CHATS, **body)["choices"]
    )


def test_a_seed_of_minus_one_asks_for_a_random_one(server):
    assert len({ask(server, COMPLETIONS, prompt="a", seed=-1)["seed"] for _ in range(2)}) == 2


def test_the_manual_says_what_becomes_of_each_field_of_the_openai_package():
    documented = set(re.findall(r"`([a-z_]+)", (ROOT / "docs/api.md").read_text()))
    for api in openai.resources.Completions, openai.resources.chat.Completions:
        fields = set(inspect.signature(api.create).parameters) - documented
        assert fields <= {"self", "extra_headers", "extra_query", "extra_body", "timeout"}
