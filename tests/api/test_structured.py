"""Output that is held to a schema, judged by the jsonschema package."""

import json
import math
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import grpc
import jsonschema
import pydantic
import pytest
import shardwell_pb2 as pb

from support import tiny
from support.harness import CHAT_NAME, PartlyReadStream, join_stream, mtp_config, wait_for

SHORT = {"type": "string", "maxLength": 10}
SMALL = {"type": "integer", "minimum": -5, "maximum": 120}


def object_schema(**properties):
    """Returns the schema of an object that must have these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    good: bool | None


class Home(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


# Each of these schemas allows only finitely many texts, so that any generation ends.
SCHEMAS = [
    object_schema(name=SHORT, age=SMALL),
    object_schema(**{'é "quoted"\n': {"type": "boolean"}, "": {"type": "null"}}),
    object_schema(inner=object_schema(deeper=object_schema(leaf=SMALL))),
    object_schema(a=SMALL, b=SHORT) | {"required": ["b"], "additionalProperties": False},
    {
        "properties": {"a": SMALL},
        "required": ["a", "b"],
        "additionalProperties": {"const": 1},
        "maxProperties": 2,
    },
    {"enum": ["red", 'gr"een', 7, None, [1], {"a": 2}, "日本"]},
    {"type": ["string", "integer"], "enum": ["a", 1, 1.5, None]},
    {"const": {"fixed": [1, "two"]}},
    {"type": "array", "items": SMALL, "minItems": 2, "maxItems": 4},
    {"type": "array", "prefixItems": [SHORT, {"type": "boolean"}], "items": False},
    {"type": "array", "items": object_schema(id=SMALL), "minItems": 1, "maxItems": 2},
    {"type": "string", "minLength": 3, "maxLength": 8},
    {"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"},
    {"type": "string", "format": "date"},
    {"type": ["string", "null"], "maxLength": 4},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    {"type": "integer", "minimum": 0, "maximum": 100, "multipleOf": 5},
    {"type": "integer", "anyOf": [{"minimum": 1, "maximum": 3}, {"minimum": 70, "maximum": 90}]},
    {"oneOf": [SHORT, SMALL, object_schema(k={"const": 1}), object_schema(k={"enum": [2, 3]})]},
    object_schema(x={"$ref": "#/$defs/n"}, y={"allOf": [{"$ref": "#/$defs/n"}]})
    | {"$defs": {"n": SMALL}},
    Home.model_json_schema(),
]
ASK = {"model": CHAT_NAME, "messages": [{"role": "user", "content": "Describe a pet, in JSON."}]}


def constrained_by(schema):
    """Returns the request's field that constrains its output to `schema`."""
    return {"output_format": {"json_schema": json.dumps(schema)}}


def validate(text, schema):
    """Raises unless `text` is JSON that fits `schema`."""
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker([]))


def test_chat_model_200_seeded_generations_all_validate(client):
    def generate(seed):
        schema = SCHEMAS[seed % len(SCHEMAS)]
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        choice = client.chat.completions.create(**ASK, seed=seed, response_format=form).choices[0]
        assert choice.finish_reason == "stop"
        validate(choice.message.content, schema)
        return choice.message.content

    with ThreadPoolExecutor(32) as pool:
        assert len(set(pool.map(generate, range(200)))) > 100


def test_the_chat_model_under_the_other_formats(client, chat_server):
    def generate(**fields):
        answer = client.chat.completions.create(**ASK, temperature=0, extra_body=fields)
        return answer.choices[0].message.content

    # Nothing bounds an object, so the model is urged to close it.
    closing = {
        "logit_bias": {chat_server.stub.Tokenize(pb.TokenizeRequest(text="}")).token_ids[0]: 20},
        "max_tokens": 200,
    }
    assert isinstance(
        json.loads(generate(response_format={"type": "json_object"}, **closing)), dict
    )
    assert re.fullmatch(r"\d{2}:(am|pm)", generate(structured_outputs={"regex": r"\d{2}:(am|pm)"}))
    assert generate(guided_choice=["a cat", "a dog"]) in ("a cat", "a dog")
    assert list(json.loads(generate(guided_json=object_schema(z=SMALL, a=SMALL)))) == ["z", "a"]
    parsed = client.chat.completions.parse(**ASK, response_format=Cat).choices[0].message.parsed
    assert parsed.kind == "cat"


def test_the_chat_model_under_hundreds_of_different_lengths(chat_server):
    """With a mask for each position of each string, this would compile for minutes."""
    schema = object_schema(**{f"p{i}": {"type": "string", "maxLength": 1 + i} for i in range(300)})
    text = (
        chat_server.generate("a", temperature=0, max_tokens=70, **constrained_by(schema))
        .choices[0]
        .text
    )
    assert re.match(r'{\s*"p0"\s*:\s*"([^"\\]|\\u....|\\.)?"', text)


def test_costly_grammars_hold_up_no_other(chat_server):
    # Each position of these patterns needs a mask of its own, which takes minutes in all.
    patterns = [f"{i}" + "[^a][^b]" * 1200 for i in range(3)]
    costly = [chat_server.start("a", output_format={"regex": pattern}) for pattern in patterns]
    for _ in ("compiled", "cached"):
        answer = chat_server.generate("a", max_tokens=20, output_format={"regex": "not held up"})
        assert answer.choices[0].text == "not held up"
    assert all(call.cancel() for call in costly)


@pytest.fixture(scope="module")
def byte_model(tmp_path_factory):
    """The folder and tokenizer of a random model, which tries every byte that the masks allow."""
    folder = tmp_path_factory.mktemp("bytes")
    return folder, tiny.build_byte_model(folder, ['", "', "  ", '":', "true"], ["<special>"])


def test_a_random_model_cannot_leave_any_schema(launch, byte_model):
    folder, tokenizer = byte_model
    server = launch.serve(folder, load_format="dummy")
    spaces = {tokenizer.encode(space).ids[0]: 100 for space in (" ", "\n", "  ")}
    for schema in SCHEMAS:
        for bias in ({}, spaces):
            answer = server.generate(
                "a", n=32, seed=1, temperature=1, logit_bias=bias, **constrained_by(schema)
            )
            for choice in answer.choices:
                validate(choice.text, schema)


def test_a_pattern_is_a_search_and_a_length_excludes_no_character(launch, byte_model):
    folder, tokenizer = byte_model
    server = launch.serve(folder, load_format="dummy")
    schema = {"type": "string", "pattern": r"\.py$", "minLength": 1, "maxLength": 20}
    value = 'print("hi")\nmain.py'
    # The server checks that the tokens from which a client resumes fit the grammar.
    start = tokenizer.encode(json.dumps(value)[:-2]).ids
    rest = server.generate("a", resume_output_ids=start, temperature=0, **constrained_by(schema))
    assert json.loads(tokenizer.decode(start) + rest.choices[0].text) == value


def test_a_grammar_in_ebnf(launch, byte_model):
    server = launch.serve(byte_model[0], load_format="dummy")
    grammar = 'root ::= "(" root ")" | word\nword ::= [a-cé]{2,3}'
    answer = server.generate("a", n=16, seed=1, temperature=1, output_format={"grammar": grammar})
    texts = [choice.text for choice in answer.choices]
    assert all(re.fullmatch(r"\(*[a-cé]{2,3}\)*", text) for text in texts)
    assert all(text.count("(") == text.count(")") for text in texts)
    assert any("(" in text for text in texts)
    for output_format, words in (
        ({"grammar": "root ::= missing"}, "missing"),
        ({"grammar": "root ::= root"}, "matches no text"),
        ({"grammar": grammar, "regex": "a"}, "only one kind"),
    ):
        call = server.start("a", output_format=output_format)
        assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert words in call.details()


LONG = {
    "type": "array",
    "items": object_schema(on={"type": "boolean"}, n=SMALL),
    "minItems": 40,
    "maxItems": 40,
}
SAMPLED = {"temperature": 1, "seed": 3, "logprobs": 1, "n": 2} | constrained_by(LONG)


def test_text_beyond_ascii_is_kept_whole(launch, byte_model):
    server = launch.serve(byte_model[0], load_format="dummy")
    # Written with escapes, each has a hex digit after one, or ends early as a C string.
    for text in ("Straße", "é1", "a\0b"):
        body = {"prompt": "a", "structured_outputs": {"choice": [text]}}
        assert server.http("/v1/completions", body)[1]["choices"][0]["text"] == text


def test_a_grammar_too_large_for_the_memory_is_refused(launch, byte_model):
    server = launch.serve(byte_model[0], load_format="dummy", max_request_memory="32MiB")
    # The grammar needs a rule for each property and each count of those before it.
    schema = {"properties": {f"p{i}": {} for i in range(1000)}, "maxProperties": 500}
    status, answer = server.http("/v1/completions", {"prompt": "a", "guided_json": schema})
    assert status == 413
    assert "--max-request-memory" in answer["error"]["message"]
    assert server.http("/v1/completions", {"prompt": "a", "guided_json": SMALL})[0] == 200


def test_tokens_are_the_same_in_a_batch_and_under_speculation(launch, byte_model):
    folder, _ = byte_model
    alone = join_stream(launch.serve(folder, load_format="dummy").stream("a", **SAMPLED))
    validate("".join(alone[0][1]), LONG)
    drafts = '{"method": "ngram", "adaptive": false}'
    small = {"kv_cache_memory_bytes": "1MB", "max_num_batched_tokens": 24}
    server = launch.serve(
        folder, load_format="dummy", tensor_parallel_size=1, speculative_config=drafts, **small
    )
    others = [server.start("b" * 50, temperature=1, **constrained_by(schema)) for schema in SCHEMAS]
    others += [server.start("c", max_tokens=300, ignore_eos=True)]
    streams = [server.stream("a", cache_salt=f"{i}", **SAMPLED) for i in range(4)]
    assert [join_stream(stream) for stream in streams] == [alone] * 4
    for other, schema in zip(others, SCHEMAS, strict=False):
        validate(other.result().choices[0].text, schema)
    status = server.status()
    assert 0 < status.accepted_tokens < status.drafted_tokens
    assert status.preemptions > 0


def test_tokens_are_the_same_with_mtp_drafts(launch, llama, tmp_path):
    mtp_module = tiny.build_mtp_module(llama, tmp_path / "mtp", tiny.FEW_TOKENS)
    letters = "".join(chr(33 + token + (token > 93) * 34) for token in tiny.FEW_TOKENS)
    pattern = f"([{letters}]{{3}}a){{30}}"
    fields = {"temperature": 1, "seed": 1, "output_format": {"regex": pattern}}
    plain = launch.serve(llama).generate("abc", **fields).choices[0].text
    assert re.fullmatch(pattern, plain)
    server = launch.serve(llama, speculative_config=mtp_config(3, model=str(mtp_module)))
    assert server.generate("abc", **fields).choices[0].text == plain
    assert server.status().accepted_tokens > 0


@pytest.mark.parametrize("rank", [0, 1])
def test_a_structured_stream_outlives_a_rank(launch, byte_model, rank):
    server = launch.serve(byte_model[0], load_format="dummy", tensor_parallel_size=2, spares=1)
    expected = join_stream(server.stream("a", **SAMPLED))
    victim = server.pids()[rank]

    def resumed():
        reading = PartlyReadStream(server.stream("a", **SAMPLED), 3)
        os.kill(server.pids()[rank], signal.SIGKILL)
        assert reading.finish() == expected
        return server.wait_until_ready(spares=1).resumed_tokens

    wait_for(resumed)
    assert victim not in server.pids()


def test_a_client_resumes_within_the_format(launch, byte_model):
    server = launch.serve(byte_model[0], load_format="dummy")
    fields = SAMPLED | {"n": 1}
    ids = server.generate("a", **fields).choices[0].token_ids
    assert (
        server.generate("a", resume_output_ids=ids[:99], **fields).choices[0].token_ids == ids[99:]
    )
    assert (
        "token 0 of the output does not fit"
        in server.start("a", resume_output_ids=[7], **fields).details()
    )


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ([], "must be a JSON object"),
        ({"type": "text"}, "text"),
        ({"type": [0] * 20000, "anyOf": [{}] * 1000}, "`type` must name"),
        (object_schema(tags={"uniqueItems": True}), "at #/properties/tags, `uniqueItems` cannot"),
        ({"minimum": 3, "maximum": 2, "type": "number"}, "no value fits"),
        ({"description": "a" * 300_000}, "larger than 262144"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_enforced_is_refused(tiny_server, schema, words):
    call = tiny_server.start("a", **constrained_by(schema))
    assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in call.details()


@pytest.mark.parametrize("stream", [False, True])
def test_an_infinite_bound_is_refused_by_name(tiny_server, stream):
    # json.dumps writes the bound as Infinity.
    schema = object_schema(size={"type": "number", "maximum": math.inf})
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    body = {"prompt": "a", "response_format": response_format, "stream": stream}
    status, answer = tiny_server.http("/v1/completions", body)
    assert status == 400
    assert "`maximum` must be a finite number" in answer["error"]["message"]
