"""--logprobs-mode processed_logprobs against transformers' distributions, and --max-logprobs."""

import json

import numpy as np
import pytest

from support import tiny
from support.accuracy import TINY_TOLERANCE, logprobs
from support.emulated import NGRAM, run_alone, run_together
from support.harness import refusal
from support.same_tokens import GPU

CASES = json.loads((tiny.DATA / "sampling.json").read_text())
PROCESSED = {"logprobs_mode": "processed_logprobs", "max_logprobs": tiny.VOCAB}


def first_distribution(server, name):
    """Returns the first token's probabilities as a server reports them, under a case's fields."""
    fields = {"temperature": 1.0} | CASES[name]["fields"]
    fields["logit_bias"] = {int(id): bias for id, bias in fields.get("logit_bias", {}).items()}
    fields |= {"min_tokens": 1, "max_tokens": 1, "ignore_eos": True, "logprobs": tiny.VOCAB}
    (position,) = server.generate(tiny.prompt(40), **fields).choices[0].logprobs
    reported = {entry.token_id: entry.logprob for entry in position.top}
    assert position.chosen.logprob == reported[position.chosen.token_id]
    return np.exp([reported.get(token, -np.inf) for token in range(tiny.VOCAB)])


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"device": "reference", "kv_cache_dtype": "float32"}, 1e-5),
        ({"tensor_parallel_size": 3, "kv_cache_dtype": "float32"}, 1e-5),
        (GPU | {"dtype": "float16", "tensor_parallel_size": 2}, 3e-3),
    ],
    ids=["reference", "cpu", "cuda"],
)
def test_processed_logprobs_match_transformers(launch, llama, options, tolerance):
    server = launch.serve(llama, **PROCESSED | options)
    for name, case in CASES.items():
        found, expected = first_distribution(server, name), np.array(case["probabilities"])
        assert np.abs(found - expected).max() < tolerance, name
        assert list(found > 0) == list(expected > 0), name


def test_the_mode_changes_no_token_and_no_prompt_logprob(launch, llama, tiny_server):
    server = launch.serve(llama, kv_cache_dtype="float32", **PROCESSED)
    fields = {"temperature": 0.7, "top_k": 20, "seed": 1, "max_tokens": 30, "logprobs": 0}
    processed, raw = (s.generate([1, 2, 3], **fields).choices[0] for s in (server, tiny_server))
    assert processed.token_ids == raw.token_ids and processed.logprobs != raw.logprobs
    expected = tiny.record("llama")["logprobs"][:39]
    scored = logprobs(server, tiny.prompt(40), temperature=0.5, top_k=3)
    assert np.abs(scored - expected).max() < TINY_TOLERANCE


def test_processed_logprobs_are_the_same_in_a_batch_with_drafts(launch, llama):
    server = launch.serve(llama, tensor_parallel_size=2, speculative_config=NGRAM, **PROCESSED)
    assert run_together(server) == run_alone(launch.serve(llama, **PROCESSED))
    assert server.status().drafted_tokens > 0


def test_tokens_that_a_filter_removed_are_not_listed_over_http(launch, llama):
    body = {"prompt": "Hello", "max_tokens": 3, "ignore_eos": True, "top_k": 2, "logprobs": 5}
    status, answer = launch.serve(llama, **PROCESSED).http("/v1/completions", body)
    assert status == 200
    for top in answer["choices"][0]["logprobs"]["top_logprobs"]:
        assert len(top) == 2 and np.exp(list(top.values())).sum() == pytest.approx(1, abs=1e-5)


def test_max_logprobs_is_the_limit(launch, llama):
    server = launch.serve(llama, max_logprobs=3)
    for field in "logprobs", "prompt_logprobs":
        assert server.http("/v1/completions", {"prompt": "Hello", field: 3})[0] == 200
        status, answer = server.http("/v1/completions", {"prompt": "Hello", field: 4})
        assert status == 400 and "--max-logprobs" in answer["error"]["message"]
    assert "processed_logprobs" in refusal(llama, logprobs_mode="raw_logits")
