"""All ranks hold the same latents, so the store has each block once, for groups of any size."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import tiny
from support.emulated import EMULATED
from support.harness import mtp_config, outcome
from support.stores import (
    PROMPT,
    assert_an_old_store_opens,
    cache_command,
    files,
    generate_once,
    manifest_of,
)

EXPECTED = json.loads((tiny.DATA / "latent.json").read_text())


def shards_of(store, cache_class):
    """Returns the paths of one class's shards, in the order of their blocks."""
    paths = store.rglob(f"{cache_class}-*")
    return sorted(paths, key=lambda path: manifest_of(path)["blocks"][0]["start"])


def test_a_shard_holds_transformers_latent_and_nothing_else(launch, tmp_path):
    model, store = tiny.build("deepseek_v3", tmp_path / "model"), tmp_path / "store"
    generate_once(launch, model, store, tiny.prompt(133), kv_cache_dtype="float32")
    (path,) = files(store)
    arrays = load_file(path)
    assert arrays.pop("token_ids").tolist() == tiny.prompt(128)
    assert sum(array.nbytes for array in arrays.values()) == 3 * 128 * (40 + 8) * 4
    np.testing.assert_allclose(arrays["layers.2.latent"][-1, 0], EXPECTED["last_latent"], atol=1e-4)
    # transformers puts the first of each rotated pair before all the second ones.
    rope = arrays["layers.2.rope"][-1, 0].reshape(-1, 2).T.ravel()
    np.testing.assert_allclose(rope, EXPECTED["last_rope"], atol=1e-4)
    manifest = manifest_of(path)
    assert (manifest["format_version"], manifest["blocks"][0]["representation"]) == (3, "latent")


# A token has 40 + 8 values in each of three layers, and an index key of 16 in two of GLM-5's.
@pytest.mark.parametrize(
    ("name", "options", "token_bytes"),
    [
        ("deepseek_v3", {"tensor_parallel_size": 3, "kv_cache_dtype": "float32"}, 3 * 48 * 4),
        ("glm_moe_dsa", {"kv_cache_dtype": "fp8"}, 3 * 48 + 2 * 16 * 2),
        (
            "deepseek_v3",
            {"env": EMULATED, "device": "cuda", "max_num_batched_tokens": 8},
            3 * 48 * 2,
        ),
    ],
    ids=["cpu", "fp8 with an indexer", "cuda"],
)
def test_a_page_has_exactly_the_latents_bytes(launch, tmp_path, name, options, token_bytes):
    ranks = launch.serve(tiny.build(name, tmp_path), **options).status().groups[0].ranks
    assert {rank.page_bytes for rank in ranks} == {16 * token_bytes}


def test_ranks_take_turns_and_other_sizes_read_without_writing(launch, tmp_path):
    model, store = tiny.build("glm_moe_dsa", tmp_path / "model"), tmp_path / "store"
    drafting = {"speculative_config": mtp_config(2)}
    cold = generate_once(launch, model, store, tensor_parallel_size=3, **drafting)
    for cache_class in "full", "index", "draft", "draft_index":
        writers = [
            manifest_of(p)["blocks"][0]["rank"]["tp_rank"] for p in shards_of(store, cache_class)
        ]
        assert writers == [0, 1, 2, 0, 1, 2, 0, 1], cache_class
    assert set(load_file(shards_of(store, "index")[0])) == {
        "layers.0.index_key",
        "layers.2.index_key",
        "token_ids",
    }
    written = files(store)
    for ranks in 1, 3, 4:
        warm = generate_once(launch, model, store, tensor_parallel_size=ranks, **drafting)
        assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    assert files(store) == written
    assert cache_command("verify", store)["good"] == len(written) == 32


@pytest.mark.parametrize("cache_class", ["full", "index"])
def test_a_damaged_shard_is_a_miss_and_is_written_again(launch, tmp_path, cache_class):
    model, store = tiny.build("deepseek_v32", tmp_path / "model"), tmp_path / "store"
    cold = generate_once(launch, model, store)
    path = shards_of(store, cache_class)[3]
    good = path.read_bytes()
    path.write_bytes(good[:-600] + bytes([good[-600] ^ 1]) + good[-599:])
    warm = generate_once(launch, model, store)
    assert (warm.usage.cached_tokens, outcome(warm)) == (3 * 128, outcome(cold))
    assert path.read_bytes() == good


def test_another_index_topk_shares_no_block(launch, tmp_path):
    model, store = tiny.build("deepseek_v32", tmp_path / "model"), tmp_path / "store"
    generate_once(launch, model, store, PROMPT[:133])
    other = generate_once(launch, model, store, PROMPT[:133], hf_overrides='{"index_topk": 25}')
    assert other.usage.cached_tokens == 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_store_of_format_version_3_opens(launch, tmp_path, ranks):
    assert_an_old_store_opens(launch, tmp_path, 3, "glm_moe_dsa", blocks=2, ranks=ranks)
