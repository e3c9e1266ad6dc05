"""DeepSeek-V3, GLM-5, gpt-oss and Gemma 4 with experts keep the three promises.

test_models.py and test_any_size.py cover their accuracy on the CPU at each size, and
cache/test_latents.py what they store.
"""

import json
import re

import numpy as np
import pytest

from support import tiny
from support.accuracy import TINY_TOLERANCE, draft_logits, logprobs, tiny_error
from support.emulated import NGRAM, TOLERANCES, slow_case
from support.harness import mtp_config, outcome, refusal
from support.same_tokens import (
    ANY_SIZE,
    GPU,
    WHOLE_EXPERTS,
    assert_batches_drafts_and_the_store_agree,
    assert_sizes_agree,
)
from support.streams import assert_a_killed_rank_changes_nothing

DRAFT_LOGITS = json.loads((tiny.DATA / "latent.json").read_text())["last_draft_logits"]
# A tiny checkpoint of each family, and how it drafts.
DRAFTS = dict.fromkeys(DRAFT_LOGITS, mtp_config(3)) | {"gpt_oss": NGRAM, "gemma4_experts": NGRAM}
SPARSE = ["deepseek_v32", "glm_moe_dsa", "glm5_next"]
# These fields hold the output to a few tokens, so that some drafts are accepted and some are not.
BIASED = {"logit_bias": dict.fromkeys(tiny.FEW_TOKENS, 50), "logprobs": 2, "ignore_eos": True}
BIASED |= {"temperature": 1, "seed": 5}
# In 16 bits, a near tie in an indexer goes the other way for about one token in seven, on the CPU
# too. That moves its logprob far, and those of later tokens a little.
SPARSE_TOLERANCE = 0.02


def overriding(name, fields):
    """Returns the value of --hf-overrides that sets fields of a checkpoint's language model."""
    return json.dumps({"text_config": fields} if name == "glm5_next" else fields)


@pytest.mark.parametrize("name", DRAFTS)
def test_the_reference_backend_matches_transformers(launch, tmp_path, name):
    options = {"device": "reference", "max_num_batched_tokens": 64}
    assert tiny_error(launch, name, tiny.build(name, tmp_path), **options) < TINY_TOLERANCE


@pytest.mark.parametrize(
    ("name", "ranks", "dtype"),
    [
        ("deepseek_v3", 4, "float16"),
        ("deepseek_v3_plain_queries", 1, "bfloat16"),
        ("deepseek_v32", 1, "float16"),
        ("glm_moe_dsa", 2, "float16"),
        ("glm5_next", 2, "float16"),
        ("gpt_oss", 3, "float16"),
        ("gemma4_experts", 2, "float16"),
    ],
)
def test_cuda_matches_transformers(launch, tmp_path, name, ranks, dtype):
    """The bound is on the median error, since a few tokens get other experts or other keys."""
    model, expected = tiny.build(name, tmp_path), tiny.record(name)["logprobs"][:160]
    server = launch.serve(model, tensor_parallel_size=ranks, dtype=dtype, **GPU)
    errors = np.abs(logprobs(server, tiny.prompt(161)) - expected)
    print(f"median error {np.median(errors):.1e}, mean {errors.mean():.1e}")
    assert np.median(errors) < (SPARSE_TOLERANCE if name in SPARSE else TOLERANCES[dtype])
    assert np.median(errors[:24]) < TOLERANCES[dtype]
    assert not server.status().groups[0].disabled_gpu_features


@pytest.mark.parametrize("name", SPARSE)
def test_attention_really_is_sparse(launch, tmp_path, name):
    """With room for every token, the logprobs stay only until the indexer has had to choose."""
    options = {"hf_overrides": overriding(name, {"index_topk": 512}), "kv_cache_dtype": "float32"}
    dense = launch.serve(tiny.build(name, tmp_path), **options)
    errors = np.abs(logprobs(dense, tiny.prompt(100)) - tiny.record(name)["logprobs"][:99])
    assert errors[:24].max() < TINY_TOLERANCE
    assert np.median(errors[24:]) > 5 * SPARSE_TOLERANCE


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-4), ("cuda", 0.05)])
@pytest.mark.parametrize("name", DRAFT_LOGITS)
def test_the_first_drafts_logits_match_transformers(tmp_path, name, device, tolerance):
    logits = draft_logits(device, tiny.build(name, tmp_path), tiny.prompt(32))
    np.testing.assert_allclose(logits[-1], DRAFT_LOGITS[name], atol=tolerance)


@pytest.mark.parametrize("name", DRAFTS)
def test_chunks_batches_drafts_and_the_store_agree(launch, tmp_path, name):
    options = {"tensor_parallel_size": 2, "cache_store": tmp_path / "store"}
    if name in ("glm_moe_dsa", "gpt_oss"):
        options |= {"kv_cache_dtype": "fp8", "quantization": "int8"}
    model = tiny.build(name, tmp_path / "model")
    assert_batches_drafts_and_the_store_agree(launch, model, DRAFTS[name], **options)


@pytest.mark.parametrize(
    "name", [name if name == "glm5_next" else slow_case(name) for name in DRAFTS]
)
def test_they_agree_on_cuda_too(launch, tmp_path, name):
    options = GPU | {"deterministic": True, "cache_store": tmp_path / "store"}
    model = tiny.build(name, tmp_path / "model")
    assert_batches_drafts_and_the_store_agree(launch, model, DRAFTS[name], **options)


@pytest.mark.parametrize(
    "name", [name if name == "glm_moe_dsa" else slow_case(name) for name in DRAFTS]
)
def test_sizes_agree_on_cuda(tmp_path, name):
    assert_sizes_agree(tiny.build(name, tmp_path), [3], **ANY_SIZE)


@pytest.mark.parametrize("name", ["gpt_oss", "gemma4_experts"])
def test_whole_experts_keep_their_biases_and_scales(tmp_path, name):
    assert_sizes_agree(tiny.build(name, tmp_path), [3], WHOLE_EXPERTS)


@pytest.mark.parametrize("name", DRAFTS)
def test_drafts_preemption_and_the_host_tier_change_nothing(launch, tmp_path, name):
    model = tiny.build(name, tmp_path)
    requests = [(tiny.prompt(130 + 21 * i, i), {"n": 1 + i % 2}) for i in range(4)]
    fields = BIASED | {"max_tokens": 120}
    plain = launch.serve(model)
    expected = [outcome(plain.generate(prompt, **fields | own)) for prompt, own in requests]
    rank = plain.status().groups[0].ranks[0]
    states, pages = 12 * rank.state_bytes, 44 * (rank.page_bytes + rank.window_page_bytes)
    options = {"kv_cache_memory_bytes": states + pages, "cache_host_size": "16MiB"}
    options["state_memory_fraction"] = (states + 100) / (states + pages)
    server = launch.serve(model, speculative_config=DRAFTS[name], max_model_len=400, **options)
    for _ in range(2):
        calls = [server.start(prompt, **fields | own) for prompt, own in requests]
        assert [outcome(call.result()) for call in calls] == expected
    status = server.status()
    assert 0 < status.accepted_tokens < status.drafted_tokens
    assert status.preemptions > 0
    # In a crowd, a restored block may be evicted before its request starts. Alone, it is not.
    assert [outcome(server.generate(p, **fields | own)) for p, own in requests] == expected
    assert server.status().host_hit_tokens > status.host_hit_tokens


@pytest.mark.parametrize("name", DRAFTS)
def test_a_stream_survives_a_killed_rank(launch, tmp_path, name):
    options = {"tensor_parallel_size": 2, "spares": 1, "cache_store": tmp_path / "store"}
    model = tiny.build(name, tmp_path / "model")
    server = launch.serve(model, speculative_config=DRAFTS[name], **options)
    fields = BIASED | {"max_tokens": 900}
    assert_a_killed_rank_changes_nothing(server, tiny.prompt(300), fields, after_messages=5)


@pytest.mark.parametrize(
    ("name", "overrides", "options", "says"),
    [
        ("deepseek_v3", {"scoring_func": "softmax"}, {}, '`scoring_func` "softmax" is not supp'),
        ("deepseek_v3", {"kv_lora_rank": 32}, {}, r"kv_a_proj_with_mqa.weight has shape \[48, 72"),
        (
            "deepseek_v3",
            {"qk_nope_head_dim": 12},
            GPU,
            "width of 12, and CUDA takes multiples of 8",
        ),
        (
            "deepseek_v3",
            {"kv_lora_rank": 1024},
            GPU | {"load_format": "dummy"},
            r"at most 512 \+ 64",
        ),
        ("deepseek_v32", {"q_lora_rank": None}, {}, "sparse attention needs a `q_lora_rank`"),
        ("glm_moe_dsa", {"index_topk_pattern": "SFF"}, {}, "layer 0 is the first .* `shared`"),
        ("glm_moe_dsa", {"index_topk_pattern": "FF"}, {}, "an F or an S for each of the 3 layers"),
        (
            "glm_moe_dsa",
            {"indexer_types": ["full"] * 3},
            {},
            "no tensor model.layers.1.self_attn.ind",
        ),
        ("glm5_next", {"index_topk": 30}, {}, r"\(30\) must be a multiple of `index_kpool` \(4\)"),
        ("glm5_next", {"hc_mult": 5}, {}, "`hc_mult` is 5; it must be 1 to 4"),
        ("gpt_oss", {"swiglu_limit": 0}, {}, "`swiglu_limit` must be above 0"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, overrides, options, says):
    model = tiny.build(name, tmp_path)
    assert re.search(says, refusal(model, hf_overrides=overriding(name, overrides), **options))
