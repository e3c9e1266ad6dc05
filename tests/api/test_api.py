"""The gRPC and HTTP front ends, through real clients."""

import json
import subprocess
import sys

import grpc
import numpy as np
import pytest
import shardwell_pb2 as pb

from support import manual, texts, tiny
from support.harness import CHAT_NAME, ROOT, grpcurl, post, request, wait_for
from support.published import real_model

FRANCE = "The capital of France is"
LONG = " ".join(texts.LICENCE.split() * 3)
ENDLESS = {"max_tokens": 8000, "ignore_eos": True}


def test_grpcurl_works_by_reflection(chat_server):
    assert "shardwell.v1.Inference" in grpcurl(chat_server, "list")
    assert json.loads(grpcurl(chat_server, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    body = {"prompt": FRANCE, "max_tokens": 1, "temperature": 0}
    answer = json.loads(grpcurl(chat_server, "shardwell.v1.Inference/GenerateStream", body=body))
    assert answer["choices"][0]["text"] == " Paris"
    info = json.loads(grpcurl(chat_server, "shardwell.v1.Inference/GetModelInfo"))
    assert (info["name"], info["max_model_len"], info["tensor_parallel_size"]) == (
        CHAT_NAME,
        8192,
        2,
    )


def test_a_stream_joins_into_the_unary_answer(tiny_server):
    fields = {
        "n": 3,
        "temperature": 1,
        "seed": 4,
        "max_tokens": 40,
        "logprobs": 1,
        "prompt_logprobs": 1,
    }
    whole = tiny_server.generate([5, 6, 7], **fields)
    messages = list(tiny_server.stream([5, 6, 7], **fields))
    assert (messages[0].seed, messages[0].prompt_logprobs) == (4, whole.prompt_logprobs)
    assert [m.HasField("usage") for m in messages] == [False] * (len(messages) - 1) + [True]
    assert whole.usage.completion_tokens == sum(len(c.token_ids) for c in whole.choices)
    for choice in whole.choices:
        parts = [part for m in messages for part in m.choices if part.index == choice.index]
        assert [part.first_token_index for part in parts] == list(range(len(parts)))
        assert "".join(part.text for part in parts) == choice.text
        assert [entry for part in parts for entry in part.logprobs] == list(choice.logprobs)
        assert parts[-1].finish_reason == choice.finish_reason


@pytest.mark.parametrize(("length", "cached"), [(1, 0), (16, 15), (17, 16), (32, 31)])
def test_a_repeated_prompt_hits_and_its_logprobs_stay_complete(tiny_server, length, cached):
    prompt, fields = tiny.prompt(length), {"cache_salt": f"repeat{length}", "max_tokens": 2}
    assert [tiny_server.generate(prompt, **fields).usage.cached_tokens for _ in range(2)] == [
        0,
        cached,
    ]
    scored = tiny_server.generate(prompt, prompt_logprobs=0, **fields).prompt_logprobs
    expected = tiny.record("llama")["logprobs"][: length - 1]
    np.testing.assert_allclose(
        [position.chosen.logprob for position in scored], expected, atol=1e-4
    )


def test_output_runs_to_the_end_of_the_context_and_no_further(launch, llama):
    server = launch.serve(llama, max_model_len=48, speculative_config='{"method":"ngram"}')
    response = server.generate([9] * 10, logit_bias={9: 100})
    assert (response.usage.completion_tokens, response.choices[0].finish_reason) == (
        38,
        pb.FINISH_REASON_LENGTH,
    )
    assert len(server.score(tiny.prompt(48))) == 47
    assert "context length is 48 tokens" in server.start([9] * 10, max_tokens=39).details()
    assert "context length is 48 tokens" in server.start([9] * 48).details()


def test_a_prompt_too_large_for_the_pool_is_refused_and_the_next_completes(launch, llama):
    server = launch.serve(llama, kv_cache_memory_bytes="64KiB")
    assert "--kv-cache-memory-bytes" in server.start(tiny.prompt(1000), max_tokens=1).details()
    assert server.generate([1], max_tokens=3, ignore_eos=True).usage.completion_tokens == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_p": 1.5},
        {"top_k": -2},
        {"min_p": 2},
        {"repetition_penalty": 0},
        {"presence_penalty": 3},
        {"logit_bias": {1: float("inf")}},
        {"n": 0},
        {"n": 129},
        {"logprobs": 21},
        {"logprobs": 20, "n": 128},
        {"max_tokens": -1},
        {"max_tokens": 2**31 - 1},
        {"min_tokens": 5, "max_tokens": 4},
        {"stop": [""]},
        {"stop": ["x"] * 65},
        {"cache_salt": "x" * 1025},
        {"resume_output_ids": [5], "temperature": 1},
        {"resume_output_ids": [5], "max_tokens": 1},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_a_bad_field_is_refused_by_name(tiny_server, fields):
    error = tiny_server.start([1], **fields).exception()
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert f"`{next(iter(fields))}`" in error.details()


@pytest.mark.parametrize("prompt", [FRANCE, LONG], ids=["decoding", "in prefill"])
@pytest.mark.parametrize("way", ["unary", "stream", "deadline", "http", "http stream"])
def test_work_stops_when_the_client_disconnects(chat_server, way, prompt):
    before = chat_server.status().generated_tokens
    fields = {"max_tokens": 1000, "ignore_eos": True, "n": 2, "cache_salt": way}
    if way == "deadline":
        call = chat_server.stub.Generate.future(request(prompt, **fields), timeout=0.3)
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    else:
        if way.startswith("http"):
            leave = post(chat_server, fields | {"prompt": prompt, "stream": "stream" in way}).close
        else:
            leave = (chat_server.start if way == "unary" else chat_server.stream)(
                prompt, **fields
            ).cancel
        wait_for(lambda: chat_server.status().groups[0].running)
        leave()
    chat_server.wait_until_idle()
    assert chat_server.status().generated_tokens - before < 2000


def test_a_better_priority_passes_the_queue_and_preempts(launch, chat_model):
    server = launch.serve(chat_model, max_num_seqs=1)
    blocker = server.stream(FRANCE, **ENDLESS)
    next(blocker)
    ordinary = server.start(FRANCE, **ENDLESS)
    wait_for(lambda: server.status().groups[0].waiting == 1)
    assert server.generate(FRANCE, max_tokens=1, priority=-1).choices[0].text == " Paris"
    assert server.status().preemptions == 1
    blocker.cancel()
    assert ordinary.cancel()


def test_the_openai_client_completes_and_streams(client):
    assert [model.id for model in client.models.list()] == [CHAT_NAME]
    fields = {
        "model": CHAT_NAME,
        "prompt": texts.LICENCE[:900],
        "temperature": 0.8,
        "seed": 1,
        "n": 2,
    }
    fields["extra_body"] = {"ignore_eos": True, "cache_salt": "openai"}
    whole = client.completions.create(**fields)
    assert (whole.usage.completion_tokens, whole.usage.prompt_tokens_details.cached_tokens) == (
        32,
        0,
    )
    *chunks, last = client.completions.create(
        stream=True, stream_options={"include_usage": True}, **fields
    )
    for choice in whole.choices:
        parts = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert parts[-1].finish_reason == choice.finish_reason == "length"
    assert last.choices == []
    assert last.usage.prompt_tokens_details.cached_tokens >= whole.usage.prompt_tokens - 16


@pytest.mark.parametrize("max_tokens", [0, 2])
def test_echo_with_logprobs_scores_the_prompt(client, max_tokens):
    real_model()
    expected = json.loads((tiny.DATA / "smollm2.json").read_text())["code"]
    for prompt in (texts.CODE, expected["ids"], [expected["ids"]]):
        choice = client.completions.create(
            model=CHAT_NAME,
            prompt=prompt,
            echo=True,
            logprobs=2,
            max_tokens=max_tokens,
            temperature=0,
        ).choices[0]
        logprobs = choice.logprobs
        assert choice.text.startswith(texts.CODE)
        assert len(logprobs.tokens) == len(expected["ids"]) + max_tokens
        assert "".join(logprobs.tokens) == choice.text
        assert all(
            choice.text.startswith(t, at)
            for t, at in zip(logprobs.tokens, logprobs.text_offset, strict=True)
        )
        assert logprobs.token_logprobs[0] is logprobs.top_logprobs[0] is None
        assert {len(top) for top in logprobs.top_logprobs[1:]} == {2, 3}
        scored = logprobs.token_logprobs[1 : len(expected["ids"])]
        assert np.abs(np.array(scored) - expected["logprobs"]).mean() < 0.02


def test_probes_and_tokenize(tiny_server):
    assert tiny_server.http("/health")[0] == tiny_server.http("/ready?verbose")[0] == 200
    answer = {"count": 2, "max_model_len": 2048, "tokens": [0, 32]}
    assert tiny_server.http("/tokenize", {"prompt": "!A"}) == (200, answer)
    assert tiny_server.http("/detokenize", {"tokens": [0, 32]}) == (200, {"prompt": "!A"})
    assert tiny_server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[0, 32])).text == "!A"
    info = tiny_server.stub.GetModelInfo(pb.GetModelInfoRequest())
    assert tiny_server.http("/version") == (200, {"version": info.version})


def test_each_prompt_of_a_batch_gets_what_it_would_alone(tiny_server):
    prompts = ["abc", [5, 6, 7, 8], "z" * 40]
    fields = {"n": 2, "seed": 3, "echo": True, "logprobs": 1, "return_token_ids": True}
    alone = [tiny_server.http("/v1/completions", fields | {"prompt": p})[1] for p in prompts]
    batch = tiny_server.http("/v1/completions", fields | {"prompt": prompts})[1]
    expected = [choice for answer in alone for choice in answer["choices"]]
    assert batch["choices"] == [choice | {"index": i} for i, choice in enumerate(expected)]
    assert batch["choices"][2]["prompt_token_ids"] == prompts[1]
    assert batch["usage"]["total_tokens"] == sum(a["usage"]["total_tokens"] for a in alone)


def test_vllms_extra_fields(tiny_server):
    def complete(**fields):
        body = {"prompt": "abcdef", "temperature": 0, "return_token_ids": True} | fields
        return tiny_server.http("/v1/completions", body)[1]["choices"][0]

    plain = complete(ignore_eos=True)
    assert complete(truncate_prompt_tokens=2)["prompt_token_ids"] == plain["prompt_token_ids"][-2:]
    assert complete(max_completion_tokens=3)["token_ids"] == plain["token_ids"][:3]
    first = plain["token_ids"][0]
    assert complete(stop_token_ids=[first])["stop_reason"] == first
    stop = plain["text"][1:3]
    assert complete(stop=stop, include_stop_str_in_output=True)["text"].endswith(stop)
    named = complete(logprobs=0, return_tokens_as_token_ids=True)
    assert named["logprobs"]["tokens"][0] == f"token_id:{first}"


def test_the_python_example_in_the_manual(chat_server, tmp_path):
    generate = manual.block("docs/api.md", "python -m grpc_tools")
    code = manual.block("docs/api.md", "import grpc", "python")
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    subprocess.run([sys.executable, *generate.split()[1:]], cwd=tmp_path, check=True)
    command = [sys.executable, "-c", code.replace("127.0.0.1:50051", chat_server.address)]
    assert "Paris" in subprocess.check_output(command, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/completions", b"{", 400, "not valid JSON"),
        ("/v1/completions", b'{"prompt": "\xff"}', 400, "not valid JSON"),
        ("/v1/completions", b"[" * 100_000, 400, "nested deeper"),
        ("/v1/completions", b" " * (17 << 20), 413, "larger than"),
        ("/v1/completions", [], 400, "JSON object"),
        ("/v1/completions", {}, 400, "`prompt` is missing"),
        ("/v1/completions", {"prompt": ""}, 400, "empty"),
        ("/v1/completions", {"prompt": [1, "a"]}, 400, "`prompt` must be an integer"),
        ("/v1/completions", {"prompt": ["a"] * 9, "n": 128}, 400, "1152 choices"),
        ("/v1/completions", {"prompt": ["a", 5]}, 400, "`prompt` must be a string"),
        ("/v1/completions", {"prompt": "a", "request_id": "a\nb"}, 400, "`request_id`"),
        ("/v1/chat/completions", {"messages": [{"role": "user"}]}, 400, "--chat-template"),
        ("/detokenize", {"tokens": [131]}, 400, "not in the vocabulary"),
        ("/v1/completions", {"prompt": "a", "n": "2"}, 400, "`n` must be an integer"),
        ("/v1/completions", {"prompt": "a", "stream": True, "top_p": 7}, 400, "`top_p`"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, 400, "`suffix` is not supported"),
        ("/v1/completions", {"prompt": "a", "model": "gpt"}, 404, "`gpt` does not exist"),
        ("/v1/completions", None, 405, "takes POST"),
        ("/v2", None, 404, "no route /v2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_http_errors_have_openais_shape(tiny_server, path, body, status, message):
    code, answer = tiny_server.http(path, body)
    assert code == answer["error"]["code"] == status
    assert message in answer["error"]["message"]


@pytest.mark.parametrize("number", [b"NaN", b"Infinity", b"-Infinity"])
def test_a_number_that_is_not_finite_is_refused_by_name(tiny_server, number):
    status, answer = tiny_server.http(
        "/v1/completions", b'{"prompt":"a","temperature":%s}' % number
    )
    assert (status, answer["error"]["param"]) == (400, "temperature")
    assert "must be a finite number" in answer["error"]["message"]


def test_half_a_surrogate_pair_is_read_as_a_replacement_character(launch, tmp_path):
    tiny.build_byte_model(tmp_path)
    server = launch.serve(tmp_path, load_format="dummy")
    fields = {"max_tokens": 4, "temperature": 0, "echo": True, "return_token_ids": True}
    choices = []
    # json.dumps writes both prompts with \u escapes.
    for prompt in ("a\ud83d", "a\ufffd"):
        status, answer = server.http("/v1/completions", {"prompt": prompt} | fields)
        assert status == 200, answer
        choices.append(answer["choices"][0])
    assert choices[0] == choices[1]
    assert choices[0]["text"].startswith("a\ufffd")
    assert len(choices[0]["prompt_token_ids"]) == len("a\ufffd".encode())


def test_one_connection_carries_pipelined_requests(tiny_server):
    with post(tiny_server, {"prompt": "a", "stream": True}) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\nnonsense\r\n\r\n")
        answers = connection.makefile("rb").read()
    assert (
        answers.index(b"data: [DONE]") < answers.index(b'"ok"') < answers.index(b"400 Bad Request")
    )
