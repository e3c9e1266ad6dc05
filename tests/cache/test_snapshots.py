"""Snapshots of a recurrent state, in the pool, the host tier and the store."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import tiny
from support.harness import outcome
from support.stores import (
    FIELDS,
    PROMPT,
    assert_an_old_store_opens,
    cache_command,
    files,
    generate_once,
    manifest_of,
    store_counters,
)

EXPECTED = json.loads((tiny.DATA / "hybrid.json").read_text())


def snapshots(store, pattern="state-*"):
    """Returns the paths of a store's snapshots, by the position at which each was taken."""
    return {manifest_of(path)["blocks"][0]["end"]: path for path in store.rglob(pattern)}


@pytest.mark.parametrize("restarts", [False, True], ids=["one server", "a restart for each turn"])
def test_a_turn_recomputes_at_most_two_blocks(launch, hybrid, tmp_path, restarts):
    """As templates do, some turns drop the end of the last answer, or all of it."""
    cold = launch.serve(hybrid, no_enable_prefix_caching=True)
    server, shared = None, []
    for turn in range(10):
        if server is None or restarts:
            assert server is None or server.stop() == 0
            server = launch.serve(hybrid, cache_store=tmp_path if restarts else "none")
        prompt = shared + tiny.prompt(30 + 7 * turn, seed=turn)
        fields = FIELDS | {"max_tokens": 170}
        response = server.generate(prompt, **fields)
        assert len(shared) - response.usage.cached_tokens <= 2 * 128, turn
        assert outcome(response) == outcome(cold.generate(prompt, **fields))
        history = prompt + list(response.choices[0].token_ids)
        shared = [history, history[:-9], prompt[:-4]][turn % 3]
    assert response.usage.cached_tokens > 1000


def test_a_shared_system_prompt_is_a_hit_from_the_third_request_on(launch, hybrid):
    server, cold = launch.serve(hybrid), launch.serve(hybrid, no_enable_prefix_caching=True)
    for seed, cached in enumerate([0, 0, 512, 512], start=1):
        prompt = tiny.prompt(600) + tiny.prompt(400, seed)
        response = server.generate(prompt, **FIELDS)
        assert response.usage.cached_tokens == cached
        assert outcome(response) == outcome(cold.generate(prompt, **FIELDS))
    status, metrics = server.status(), server.metrics()
    assert (status.hits_cut_short, status.tokens_cut_short) == (1, 512)
    assert metrics["shardwell_cache_hits_cut_short_total",] == 1
    assert metrics["shardwell_cache_tokens_cut_short_total",] == 512


def test_the_host_tier_keeps_what_the_pool_has_evicted(launch, hybrid):
    server = launch.serve(hybrid, cache_host_size="64MiB", state_memory_fraction=1e-9)
    expected = outcome(server.generate(PROMPT[:300], **FIELDS))
    for seed in (1, 2):
        server.wait_until_idle()
        server.generate(tiny.prompt(200, seed), max_tokens=1)
    server.wait_until_idle()
    assert outcome(server.generate(PROMPT[:300], **FIELDS)) == expected
    assert server.status().host_hit_tokens == 256
    counters = store_counters(server)
    assert (counters.restored, counters.restored_snapshots, counters.host_hits) == (1, 1, 1)


def test_a_stored_snapshot_is_transformers_state_and_only_it_needs_version_2(
    launch, hybrid, tmp_path
):
    options = {"tensor_parallel_size": 1, "kv_cache_dtype": "float32"}
    generate_once(launch, hybrid, tmp_path, tiny.prompt(130), **options)
    versions = {p.name.split("-")[0]: manifest_of(p)["format_version"] for p in files(tmp_path)}
    assert versions == {"full": 1, "state": 2}
    path = snapshots(tmp_path)[128]
    arrays, entry = load_file(path), manifest_of(path)["blocks"][1]
    assert (entry["global_layer"], entry["representation"]) == (2, "recurrent_state")
    conv, state = arrays[entry["first_array"]], arrays[entry["second_array"]]
    assert hashlib.sha256(conv.tobytes() + state.tobytes()).hexdigest() == entry["payload_sha256"]
    np.testing.assert_allclose(state[-1, :2], EXPECTED["last_head_state"], atol=1e-4)
    # transformers has the queries of both key heads, then their keys, and then all values.
    last = conv[:, -1]
    inputs = np.concatenate([last[::3, :32], last[::3, 32:64], last[:, 64:]], axis=None)
    np.testing.assert_allclose(inputs, EXPECTED["last_conv_inputs"], atol=1e-4)


def test_every_size_hits_the_snapshots_of_every_other(launch, hybrid, tmp_path):
    sizes, prompt = (1, 2, 3, 4), PROMPT[:300]
    cold = [
        generate_once(launch, hybrid, tmp_path, prompt, str(size), tensor_parallel_size=size)
        for size in sizes
    ]
    written = files(tmp_path)
    for reader in sizes:
        server = launch.serve(hybrid, cache_store=tmp_path, tensor_parallel_size=reader)
        for writer in sizes:
            warm = server.generate(prompt, cache_salt=str(writer), **FIELDS)
            assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (256, 0)
            assert outcome(warm) == outcome(cold[0])
        assert server.stop() == 0
    assert files(tmp_path) == written


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-2000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.unlink()], ids=["bad", "lost"])
def test_a_hit_falls_back_to_the_last_snapshot_that_every_rank_has(
    launch, hybrid, tmp_path, damage
):
    cold = generate_once(launch, hybrid, tmp_path, snapshot_interval=384)
    assert sorted(snapshots(tmp_path)) == [384, 768, 896, 1024]
    damage(snapshots(tmp_path, "state-*-rank1-*")[1024])
    damage(snapshots(tmp_path, "state-*-rank0-*")[896])
    is_bad = damage is flip_a_bit
    assert len(cache_command("verify", tmp_path, code=int(is_bad))["bad"]) == 2 * is_bad

    for cached in (768, 1024):  # The first of these runs saves the two snapshots again.
        warm = generate_once(launch, hybrid, tmp_path)
        assert (warm.usage.cached_tokens, outcome(warm)) == (cached, outcome(cold))
    assert not cache_command("verify", tmp_path)["bad"]


def test_a_snapshot_of_other_numerics_is_taken_only_if_asked_for(launch, hybrid, tmp_path):
    prompt, options = PROMPT[:200], {"tensor_parallel_size": 1}
    generate_once(launch, hybrid, tmp_path, prompt, device="reference", **options)
    generate_once(launch, hybrid, tmp_path / "own", prompt, **options)
    for path in (tmp_path / "own").rglob("full-*"):
        shutil.copy(path, tmp_path / path.relative_to(tmp_path / "own"))
    shutil.rmtree(tmp_path / "own")
    usage = generate_once(launch, hybrid, tmp_path, prompt, cache_reuse="any", **options).usage
    assert (usage.cached_tokens, usage.inexact_tokens) == (128, 128)
    assert generate_once(launch, hybrid, tmp_path, prompt, **options).usage.cached_tokens == 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_store_of_format_version_2_opens(launch, tmp_path, ranks):
    assert_an_old_store_opens(launch, tmp_path, 2, "qwen3_5_published", blocks=1, ranks=ranks)
