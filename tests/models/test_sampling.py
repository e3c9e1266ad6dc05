"""Sampling: its distributions against transformers', penalties, seeds and forbidden tokens."""

import collections
import json

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.stats import chisquare

from support import tiny
from support.harness import outcome

CASES = json.loads((tiny.DATA / "sampling.json").read_text())


def p_value(counts, probabilities):
    """Returns the chi-squared p-value of the token counts under these probabilities."""
    expected = np.array(probabilities) / sum(probabilities) * counts.sum()
    if counts[expected == 0].any():
        return 0.0
    # The chi-squared test needs an expected count of five or more in a cell, so rare tokens share
    # one.
    rare = expected < 5
    observed, expected = (np.append(x[~rare], x[rare].sum()) for x in (counts, expected))
    return chisquare(observed[expected > 0], expected[expected > 0]).pvalue


@pytest.mark.parametrize("name", CASES)
def test_distribution_matches_transformers(tiny_server, name):
    fields = {"temperature": 1.0} | CASES[name]["fields"]
    fields["logit_bias"] = {int(id): bias for id, bias in fields.get("logit_bias", {}).items()}
    counts = np.zeros(tiny.VOCAB)
    for seed in range(48):
        response = tiny_server.generate(
            tiny.prompt(40), n=128, seed=seed, min_tokens=1, max_tokens=1, ignore_eos=True, **fields
        )
        np.add.at(counts, [choice.token_ids[0] for choice in response.choices], 1)
    assert p_value(counts, CASES[name]["probabilities"]) > 1e-3
    # The test has the power to tell each case from every other.
    for other in CASES.keys() - {name}:
        assert p_value(counts, CASES[other]["probabilities"]) < 1e-6


def test_presence_and_frequency_penalties_count_the_output(tiny_server):
    penalties = {"presence_penalty": -0.7, "frequency_penalty": 0.25, "ignore_eos": True}
    choice = tiny_server.generate(tiny.prompt(40), max_tokens=80, logprobs=20, **penalties).choices[
        0
    ]
    seen = collections.Counter()
    changed = 0
    for position in choice.logprobs:
        adjusted = {
            e.token_id: e.logprob + 0.7 * (e.token_id in seen) - 0.25 * seen[e.token_id]
            for e in [position.chosen, *position.top]
        }
        assert position.chosen.token_id == max(adjusted, key=adjusted.get)
        changed += position.chosen.token_id != position.top[0].token_id
        seen[position.chosen.token_id] += 1
    assert changed > 0


def test_extreme_settings_in_one_batch(tiny_server):
    common = {"max_tokens": 30, "ignore_eos": True, "seed": 5}
    greedy_in_effect = [
        {"temperature": 0},
        {"temperature": 1e-30},
        {"temperature": 2, "top_p": 1e-9},
        {"temperature": 2, "top_p": 0},
        {"temperature": 2, "top_k": 1},
        {"temperature": 2, "min_p": 1},
    ]
    unfiltered = [{"temperature": 2}, {"temperature": 2, "top_k": 10**6}]
    calls = [tiny_server.start([1, 2, 3], **common, **f) for f in greedy_in_effect + unfiltered]
    banned = tiny_server.start([1, 2, 3], min_tokens=1, stop_token_ids=range(tiny.VOCAB))
    results = [outcome(call.result()) for call in calls]
    assert results[:6] == [results[0]] * 6
    assert results[6] == results[7] != results[0]
    assert "every token is ruled out" in banned.exception().details()


def test_a_request_with_broken_logits_fails_alone(launch, tmp_path, tiny_server):
    tensors = load_file(tiny.build("llama", tmp_path) / "model.safetensors")
    tensors["model.embed_tokens.weight"][77] = np.nan
    save_file(tensors, tmp_path / "model.safetensors")
    server = launch.serve(tmp_path, tensor_parallel_size=2, kv_cache_dtype="float32")
    fields = {"max_tokens": 300, "ignore_eos": True, "logit_bias": {77: -100}, "logprobs": 0}
    good = server.start([1, 3], **fields)
    for _ in range(3):
        assert server.start([1, 3, 77] * 7, **fields).code() == grpc.StatusCode.INTERNAL
    assert outcome(good.result()) == outcome(tiny_server.generate([1, 3], **fields))


@pytest.mark.parametrize("id", [-1, tiny.VOCAB, 2**32 + 5])
def test_ids_out_of_range_are_refused_in_every_field(tiny_server, id):
    for name, value in [
        ("stop_token_ids", [id]),
        ("logit_bias", {id: 1}),
        ("resume_output_ids", [id]),
    ]:
        assert f"`{name}` has token id {id}," in tiny_server.start([1], **{name: value}).details()
    assert f"token id {id}," in tiny_server.start([1, id]).details()
    for body in [{"prompt": [id]}, {"stop_token_ids": [id]}, {"logit_bias": {id: 1}}]:
        status, answer = tiny_server.http("/v1/completions", {"prompt": [1]} | body)
        assert status == 400
        assert f"token id {id}," in answer["error"]["message"]


def test_rows_that_the_tokenizer_lacks_are_never_sampled(launch, tmp_path):
    known = set(range(100)) - {40, 41}
    tiny.write_tokenizer(tiny.build("llama", tmp_path), known)
    server = launch.serve(tmp_path, tensor_parallel_size=2)
    response = server.generate([1], temperature=50, seed=0, n=8, max_tokens=300, ignore_eos=True)
    assert {id for choice in response.choices for id in choice.token_ids} == known
    for id in (40, 100):
        assert server.start([id]).code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_request_without_a_seed_is_given_one_that_replays_it(tiny_server):
    fields = {"temperature": 1.0, "max_tokens": 30, "ignore_eos": True, "n": 2}
    first, second = (tiny_server.generate([1], **fields) for _ in range(2))
    assert outcome(first) != outcome(second)
    assert first.choices[0].token_ids != first.choices[1].token_ids
    assert outcome(tiny_server.generate([1], seed=first.seed, **fields)) == outcome(first)


def test_suppressed_tokens_are_never_sampled_but_may_be_sent(launch, tmp_path):
    tiny.edit_json(
        tiny.build("llama", tmp_path) / "generation_config.json", suppress_tokens=[7, 999]
    )
    response = launch.serve(tmp_path).generate([7], max_tokens=3, logit_bias={7: 100, 8: 50})
    assert list(response.choices[0].token_ids) == [8, 8, 8]
