"""Qwen3.5, whose recurrent state must take each token exactly once, whatever else happens.

test_models.py and test_any_size.py cover its accuracy at each size, and cache/test_snapshots.py its
hits.
"""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import tiny
from support.accuracy import TINY_TOLERANCE, change_tensors, draft_logits, logprobs, tiny_error
from support.emulated import NGRAM, slow_case
from support.harness import mtp_config, outcome, refusal, run
from support.same_tokens import (
    ANY_SIZE,
    GPU,
    WHOLE_EXPERTS,
    assert_batches_drafts_and_the_store_agree,
    assert_sizes_agree,
)
from support.streams import assert_a_killed_rank_changes_nothing

EXPECTED = json.loads((tiny.DATA / "hybrid.json").read_text())
# These fields hold the output to a few tokens, so that drafts are often accepted.
BIASED = {"logit_bias": dict.fromkeys(tiny.FEW_TOKENS, 50), "logprobs": 2}
SAMPLED = {"ignore_eos": True, "temperature": 1, "seed": 5, "logprobs": 1}


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe_published"])
def test_the_reference_backend_matches_transformers(launch, tmp_path, name):
    assert tiny_error(launch, name, tiny.build(name, tmp_path), device="reference") < TINY_TOLERANCE


def test_a_wrong_state_would_show_hundreds_of_tokens_later(launch, tmp_path):
    """Without attention, only the state carries the first tokens to the last."""

    def silence_attention(tensors):
        for name in tensors:
            tensors[name] *= 0 if "o_proj" in name else 1

    change_tensors(tiny.build("qwen3_5", tmp_path), silence_attention)
    server, rest = launch.serve(tmp_path), tiny.prompt(400)
    first, second = (logprobs(server, [token, *rest])[300:] for token in (1, 2))
    assert np.abs(first - second).max() > 10 * TINY_TOLERANCE


# In the last checkpoint, two experts are so near a tie that 16 bits choose the other.
@pytest.mark.parametrize(
    ("name", "device", "tolerance"),
    [(name, "cpu", 1e-4) for name in EXPECTED["last_draft_logits"]]
    + [(name, "cuda", 0.05) for name in list(EXPECTED["last_draft_logits"])[:-1]],
)
def test_the_first_drafts_logits_match_transformers(tmp_path, name, device, tolerance):
    logits = draft_logits(device, tiny.build(name, tmp_path), tiny.prompt(20))
    np.testing.assert_allclose(logits[-1], EXPECTED["last_draft_logits"][name], atol=tolerance)


@pytest.mark.parametrize("ranks", [1, 4])
def test_drafts_are_accepted_as_in_transformers_cold_and_after_any_hit(
    launch, hybrid, tmp_path, ranks
):
    options = {"tensor_parallel_size": ranks, "kv_cache_dtype": "float32", "cache_store": tmp_path}
    options["speculative_config"] = mtp_config(3, method="qwen3_next_mtp")

    def check(server, cached, runs):
        prompt = tiny.prompt(tiny.DRAFTED_PROMPT)
        response = server.generate(prompt, max_tokens=tiny.DRAFTED_OUTPUT, **BIASED)
        assert response.usage.cached_tokens == cached
        assert list(response.choices[0].token_ids) == EXPECTED["output"]
        status = server.status()
        assert status.drafted_tokens == runs * EXPECTED["drafted"]
        assert 0 < status.accepted_tokens == runs * EXPECTED["accepted"] < status.drafted_tokens

    first = launch.serve(hybrid, **options)
    check(first, 0, runs=1)
    check(first, 256, runs=2)
    assert first.stop() == 0
    check(launch.serve(hybrid, **options), 256, runs=1)


@pytest.mark.parametrize(
    ("name", "ranks", "drafts", "device"),
    [
        ("qwen3_5", 1, NGRAM, {}),
        ("qwen3_5_moe", 3, mtp_config(3), {"quantization": "int8"}),
        ("qwen3_5_published", 1, mtp_config(2), {"device": "reference"}),
        slow_case("qwen3_5_moe_published", 2, mtp_config(3), GPU | {"deterministic": True}),
    ],
    ids=["n-grams", "experts in int8", "reference", "cuda"],
)
def test_chunks_batches_drafts_and_the_store_agree(launch, tmp_path, name, ranks, drafts, device):
    model = tiny.build(name, tmp_path / "model")
    options = {"tensor_parallel_size": ranks, "cache_store": tmp_path / "store"} | device
    assert_batches_drafts_and_the_store_agree(launch, model, drafts, **options)


def test_accepted_drafts_pass_a_snapshot_on_cuda(launch, tmp_path):
    """The next turn starts from the snapshot at 128, which is taken while drafts are verified."""
    model, prompt = tiny.build("qwen3_5_published", tmp_path), tiny.prompt(120)
    server = launch.serve(model, speculative_config=NGRAM, deterministic=True, **GPU)
    forced = {"max_tokens": 14, "logit_bias": {19: 100}}
    turn = prompt + list(server.generate(prompt, **forced).choices[0].token_ids)
    assert server.status().accepted_tokens >= 6
    warm, cold = (server.generate(turn, max_tokens=2, cache_salt=s, **SAMPLED) for s in ("", "new"))
    assert (warm.usage.cached_tokens, cold.usage.cached_tokens) == (128, 0)
    assert outcome(warm) == outcome(cold)
    assert not server.status().groups[0].disabled_gpu_features


@pytest.mark.slow_to_emulate
def test_sizes_agree_on_cuda(tmp_path):
    assert_sizes_agree(tiny.build("qwen3_5_moe_published", tmp_path), [3], **ANY_SIZE)


def test_sizes_agree_with_whole_experts(tmp_path):
    assert_sizes_agree(tiny.build("qwen3_5_moe", tmp_path), [2, 4], WHOLE_EXPERTS)


def test_every_chunk_size_gives_the_same_bits(launch, hybrid):
    def work(tokens):
        server = launch.serve(hybrid, max_num_batched_tokens=tokens)
        response = server.generate(tiny.prompt(300), max_tokens=5, prompt_logprobs=1, **SAMPLED)
        return outcome(response), [entry.SerializeToString() for entry in response.prompt_logprobs]

    expected = work(512)
    assert all(work(tokens) == expected for tokens in (1, 3, 64, 127))


@pytest.mark.parametrize("drafts", [None, mtp_config(3)], ids=["plain", "drafts"])
def test_preempted_sequences_and_their_choices_keep_their_tokens(launch, hybrid, drafts):
    requests = [(tiny.prompt(100 + 20 * i, i), {"n": 1 + i % 2}) for i in range(5)]
    fields = SAMPLED | BIASED | {"max_tokens": 200}
    roomy = launch.serve(hybrid, speculative_config=drafts)
    rank = roomy.status().groups[0].ranks[0]
    plain = launch.serve(hybrid)
    expected = [outcome(plain.generate(prompt, **fields | own)) for prompt, own in requests]

    states, pages = 12 * rank.state_bytes, 45 * rank.page_bytes
    memory = {"kv_cache_memory_bytes": states + pages}
    memory["state_memory_fraction"] = (states + 100) / (states + pages)
    server = launch.serve(hybrid, speculative_config=drafts, **memory)
    group = server.status().groups[0]
    assert (group.state_pool.total_pages, group.pool.total_pages) == (12, 45)
    calls = [server.start(prompt, **fields | own) for prompt, own in requests]
    assert [outcome(call.result()) for call in calls] == expected
    assert server.status().preemptions > 0
    server.wait_until_idle()


def test_many_drafts_need_no_more_states(launch, hybrid):
    """Two states are the least that a server starts with: one runs, and one is for snapshots."""
    plain, fields = launch.serve(hybrid), BIASED | {"max_tokens": 300}
    options = {"speculative_config": mtp_config(8), "state_memory_fraction": 1e-9}
    server = launch.serve(hybrid, **options)
    assert server.status().groups[0].state_pool.total_pages == 2
    assert outcome(server.generate([1], **fields)) == outcome(plain.generate([1], **fields))
    assert server.status().accepted_tokens > 0


def test_structured_output_is_the_same_with_drafts(launch, hybrid):
    body = {"prompt": tiny.prompt(120), "max_tokens": 60, "seed": 1, "logprobs": 1}
    body["structured_outputs"] = {"regex": "([ab]{3}-){9}end"}
    plain, drafting = (launch.serve(hybrid, speculative_config=c) for c in (None, NGRAM))
    (expected,) = plain.http("/v1/completions", body)[1]["choices"]
    assert re.fullmatch("([ab]{3}-){9}end", expected["text"])
    assert drafting.http("/v1/completions", body)[1]["choices"] == [expected]
    assert drafting.status().accepted_tokens > 0


@pytest.mark.parametrize("has_store", [False, True], ids=["recomputed", "from a snapshot"])
def test_a_stream_survives_a_killed_rank(launch, hybrid, tmp_path, has_store):
    options = {"tensor_parallel_size": 2, "spares": 1, "speculative_config": mtp_config(2)}
    server = launch.serve(hybrid, cache_store=tmp_path if has_store else "none", **options)
    fields = SAMPLED | BIASED | {"max_tokens": 1200}
    assert_a_killed_rank_changes_nothing(server, tiny.prompt(300), fields, after_messages=5)
    status = server.status()
    assert (status.resumed_tokens - status.recomputed_tokens >= 256) == has_store


def test_the_pools_share_one_budget_and_status_shows_it(launch, hybrid):
    budget = 8 << 20
    server = launch.serve(hybrid, kv_cache_memory_bytes=budget, state_memory_fraction=0.25)
    server.generate(tiny.prompt(200), max_tokens=1)
    server.wait_until_idle()
    group = server.status().groups[0]
    (rank,), states = group.ranks, group.state_pool.total_pages
    # Two layers have six heads, each with four rows of q, k and v, and a matrix.
    assert rank.state_bytes == 2 * 6 * (4 * (32 + 32 + 24) + 32 * 24) * 4
    assert states == budget // 4 // rank.state_bytes
    assert group.pool.total_pages == (budget - states * rank.state_bytes) // rank.page_bytes
    assert f"and {states} recurrent states" in server.log
    metrics = server.metrics()
    assert metrics["shardwell_recurrent_states", "0", "cached"] == 1
    assert metrics["shardwell_recurrent_states", "0", "free"] == states - 1
    printed = run("status", "--server", server.address).stdout
    assert re.search(rf"states +{states} of .*: 0 held, 1 cached snapshots", printed)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"kv_cache_memory_bytes": "100KiB"}, "state does not fit.*raise --kv-cache-memory-bytes"),
        ({"state_memory_fraction": 1}, "--state-memory-fraction 1 must be above 0 and below 1"),
        (
            {"snapshot_interval": 1000},
            "--snapshot-interval 1000 must be a multiple of 128",
        ),
        ({"hf_overrides": '{"linear_num_key_heads": 4}'}, r"\(6\) must be a multiple of"),
        ({"hf_overrides": '{"linear_conv_kernel_dim": 3}'}, r"conv1d.weight has shape \[272, 1, 4"),
        ({"hf_overrides": '{"layer_types": null, "num_hidden_layers": 3}'}, "without a `full_att"),
        (
            {"hf_overrides": '{"linear_num_value_heads": 2}', "tensor_parallel_size": 3},
            "exceeds the model's 2 value heads",
        ),
        (
            GPU | {"hf_overrides": '{"linear_key_head_dim": 256}', "load_format": "dummy"},
            "keys of 256 dimensions, and CUDA takes at most 128",
        ),
    ],
)
def test_a_refusal_names_its_cause(hybrid, options, says):
    assert re.search(says, refusal(hybrid, **options))


def test_fused_experts_of_another_shape_or_type_are_refused(tmp_path):
    model = tiny.build("qwen3_5_moe_published", tmp_path)
    name = "model.language_model.layers.0.mlp.experts.gate_up_proj"
    fused = load_file(model / "model.safetensors")[name]
    for tensor, says in [
        (fused.astype(np.int8), f"{name} holds all experts"),
        (fused.transpose(0, 2, 1).copy(), "experts.0.gate_up_proj.weight has shape [72, 42]"),
        (fused[:-1], "no tensor model.language_model.layers.0.mlp.experts.4."),
    ]:
        change_tensors(model, lambda tensors, tensor=tensor: tensors.update({name: tensor}))
        assert says in refusal(model)
