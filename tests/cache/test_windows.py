"""Gemma 4's two cache classes: full-attention layers that keep only K, and sliding windows."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import tiny
from support.harness import outcome, refusal
from support.stores import FIELDS, PROMPT, generate_once, manifest_of

# What transformers keeps in its cache for a prompt of 128 tokens.
TRANSFORMERS_CACHE = json.loads((tiny.DATA / "gemma4_cache.json").read_text())


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return tiny.build("gemma4", tmp_path_factory.mktemp("gemma"))


def shards(store, kind):
    """Returns the shards of one cache class, in the order of their blocks."""
    return sorted(
        store.rglob(f"{kind}-*"), key=lambda path: manifest_of(path)["blocks"][0]["start"]
    )


def test_key_only_layers_take_half_the_bytes_that_transformers_keeps(launch, gemma, tmp_path):
    server = launch.serve(gemma, kv_cache_dtype="float32", cache_store=tmp_path)
    server.generate(tiny.prompt(128), max_tokens=1)
    assert (
        2 * 8 * server.status().groups[0].ranks[0].page_bytes
        == TRANSFORMERS_CACHE["full_layer_bytes"]
    )
    assert server.stop() == 0

    (full,), (window,) = shards(tmp_path, "full"), shards(tmp_path, "window")
    arrays = load_file(full)
    assert sorted(arrays) == ["layers.1.key", "layers.3.key", "token_ids"]
    assert (
        2 * (arrays["layers.1.key"].nbytes + arrays["layers.3.key"].nbytes)
        == TRANSFORMERS_CACHE["full_layer_bytes"]
    )
    np.testing.assert_allclose(
        arrays["layers.3.key"][-1], TRANSFORMERS_CACHE["last_values"], atol=1e-4
    )
    described = [
        [(b["global_layer"], b["representation"]) for b in manifest_of(p)["blocks"]]
        for p in (full, window)
    ]
    assert described == [[(1, "key_only"), (3, "key_only")], [(0, "key_value"), (2, "key_value")]]


def test_a_checkpoint_with_its_own_values_is_never_key_only(tmp_path, launch):
    model = tiny.build("gemma4_own_values", tmp_path / "model")
    generate_once(launch, model, tmp_path, tensor_parallel_size=1)
    assert {b["representation"] for b in manifest_of(shards(tmp_path, "full")[0])["blocks"]} == {
        "key_value"
    }
    tiny.edit_json(model / "config.json", attention_k_eq_v=True)
    assert (
        "sets `attention_k_eq_v`, but the checkpoint has model.layers.1.self_attn.v_proj"
        in refusal(model)
    )


def test_a_context_far_longer_than_the_window_pool_runs_and_hits(launch, gemma):
    roomy = launch.serve(gemma)
    rank = roomy.status().groups[0].ranks[0]
    server = launch.serve(
        gemma,
        max_num_batched_tokens=64,
        kv_cache_memory_bytes=70 * rank.page_bytes + 20 * rank.window_page_bytes,
    )
    assert server.status().groups[0].window_pool.total_pages <= 20
    expected = roomy.generate(PROMPT, **FIELDS)
    for cached in (0, 1024):
        response = server.generate(PROMPT, **FIELDS)
        assert (outcome(response), response.usage.cached_tokens) == (outcome(expected), cached)
    # The window of this prefix is long gone, though its other pages are there.
    early = server.generate(PROMPT[:300], **FIELDS)
    assert (outcome(early), early.usage.cached_tokens) == (
        outcome(roomy.generate(PROMPT[:300], **FIELDS)),
        0,
    )
    server.wait_until_idle()


def test_a_store_hit_needs_only_the_last_window(launch, gemma, tmp_path):
    def cached_without(blocks):
        store = shutil.copytree(tmp_path / "whole", tmp_path / str(blocks))
        for path in shards(store, "window"):
            if "-rank1-" in path.name and manifest_of(path)["blocks"][0]["start"] // 128 in blocks:
                path.unlink()
        response = generate_once(launch, gemma, store)
        assert outcome(response) == outcome(cold)
        return response.usage.cached_tokens

    cold = generate_once(launch, gemma, tmp_path / "whole")
    assert len(shards(tmp_path / "whole", "window")) == 16
    assert cached_without(range(7)) == 1024
    assert cached_without([7]) == 896
    assert cached_without(range(8)) == 0
    # What was computed again has been saved again.
    assert len(shards(tmp_path / "range(0, 8)", "window")) == 16


def test_the_last_window_is_saved_when_a_prompts_window_blocks_overflow_the_queue(
    launch, gemma, tmp_path
):
    # Window blocks of 44 MiB, about as Gemma 4 12B has, and all from one step.
    shutil.copy(gemma / "config.json", tmp_path)
    layers = ["sliding_attention"] * 11 + ["full_attention"]
    tiny.edit_json(
        tmp_path / "config.json",
        num_hidden_layers=12,
        layer_types=layers,
        head_dim=512,
        num_key_value_heads=8,
        hidden_size=8,
        per_layer_config={"11": {"head_dim": 8}},
    )
    options = {
        "load_format": "dummy",
        "kv_cache_dtype": "float32",
        "max_num_batched_tokens": 2048,
        "tensor_parallel_size": 1,
    }
    prompt = tiny.prompt(10 * 128 + 5)
    generate_once(launch, tmp_path, tmp_path / "store", prompt, **options)
    assert (
        generate_once(launch, tmp_path, tmp_path / "store", prompt, **options).usage.cached_tokens
        == 1280
    )
    shutil.rmtree(tmp_path / "store")
