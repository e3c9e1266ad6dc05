"""Servers of different tensor-parallel sizes share one store, and their hits are exact."""

import collections
import shutil

import pytest
from safetensors.numpy import load_file

from support import tiny
from support.harness import mtp_config, outcome, wait_for
from support.stores import (
    FIELDS,
    PROMPT,
    cache_command,
    files,
    generate_once,
    manifest_of,
    shard,
    store_counters,
)


def stored_heads(store, size):
    """Returns the bytes that one size stored, by cache class, position, array and KV head."""
    heads = {}
    for path in store.rglob(f"*-tp{size}-*"):
        entry = manifest_of(path)["blocks"][0]
        first_head = entry.get("rank", {}).get("kv_head_start", 0)
        arrays = load_file(path)
        del arrays["token_ids"]
        for name, array in arrays.items():
            for head in range(array.shape[1]):
                key = (path.name.split("-")[0], entry["start"], name, first_head + head)
                data = array[:, head].tobytes()
                assert heads.setdefault(key, data) == data, f"two ranks differ in {key}"
    return heads


@pytest.mark.parametrize(
    ("name", "sizes", "options", "heads_per_block"),
    [
        # Three KV heads, which overlap at sizes 2 and 4, and are also replicated at size 5.
        ("llama", (1, 2, 3, 4, 5), {}, {"full": 2 * 2 * 3}),
        ("gemma4", (1, 2, 3, 4), {}, {"full": 2 * 1 * 2, "window": 2 * 2 * 4}),
        (
            "glm4_moe",
            (1, 2, 3, 4),
            {"speculative_config": mtp_config(2)},
            {"full": 3 * 2 * 3, "draft": 1 * 2 * 3},
        ),
    ],
    ids=["uneven heads", "a window and key-only layers", "an MTP module"],
)
def test_every_size_stores_the_same_kv_and_hits_that_of_every_other(
    launch, tmp_path, name, sizes, options, heads_per_block
):
    """Each size saves the prompt under a salt of its own, so one store holds every pair.

    `heads_per_block` is the product of a class's layers, its arrays and its KV heads.
    """
    model, store, prompt = tiny.build(name, tmp_path / "model"), tmp_path / "store", PROMPT[:261]
    # Sixteen-bit KV would round most differences away.
    options = options | {"kv_cache_dtype": "float32"}
    cold = {
        size: generate_once(
            launch, model, store, prompt, str(size), tensor_parallel_size=size, **options
        )
        for size in sizes
    }
    expected = stored_heads(store, 1)
    counts = collections.Counter(cache_class for cache_class, *_ in expected)
    assert counts == {cache_class: 2 * heads for cache_class, heads in heads_per_block.items()}
    for size in sizes[1:]:
        heads = stored_heads(store, size)
        assert heads.keys() == expected.keys()
        assert [key for key in heads if heads[key] != expected[key]] == [], size

    written = files(store)
    for reader in sizes:
        server = launch.serve(model, cache_store=store, tensor_parallel_size=reader, **options)
        for writer in sizes:
            warm = server.generate(prompt, cache_salt=str(writer), **FIELDS)
            assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (256, 0)
            assert outcome(warm) == outcome(cold[reader])
        for rank in range(reader):
            assert store_counters(server, rank).misses.ListFields() == []
        assert server.stop() == 0
    assert files(store) == written


def test_an_mtp_modules_shards_are_read_at_another_size(launch, tmp_path):
    """A hit does not need them, so only the bytes read can show it."""
    model, store = tiny.build("glm4_moe", tmp_path / "model"), tmp_path / "store"
    generate_once(launch, model, store, PROMPT[:261], speculative_config=mtp_config(1))
    stored = {row["class"]: row["bytes"] for row in cache_command("ls", store)["layouts"]}
    server = launch.serve(model, cache_store=store, speculative_config=mtp_config(1))
    assert server.generate(PROMPT[:261], max_tokens=1).usage.cached_tokens == 256
    assert store_counters(server).read_bytes == stored["full"] + stored["draft"]


def test_what_follows_another_sizes_blocks_is_exact_in_every_tier(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path, PROMPT[:260], tensor_parallel_size=3)
    plain = launch.serve(llama, tensor_parallel_size=2)
    expected = outcome(plain.generate(PROMPT, **FIELDS))
    pool = 70 * max(rank.page_bytes for rank in plain.status().groups[0].ranks)
    options = {"cache_reuse": "any", "cache_host_size": "8MB", "kv_cache_memory_bytes": pool}
    server = launch.serve(llama, cache_store=tmp_path, tensor_parallel_size=2, **options)
    for cached in (256, 1024):
        warm = server.generate(PROMPT, **FIELDS)
        assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (cached, 0)
        assert outcome(warm) == expected
        server.generate(tiny.prompt(1100, cached), max_tokens=1)
    assert server.status().host_hit_tokens > 900
    assert server.stop() == 0
    assert len({row["numerics_id"] for row in cache_command("ls", tmp_path)["layouts"]}) == 1


def test_a_size_writes_only_the_heads_that_the_store_lacks(launch, llama, tmp_path):
    """Size 2 holds the heads [0, 2) and [1, 3), and each rank of size 3 holds one."""
    cold = generate_once(launch, llama, tmp_path)
    shard(tmp_path, rank=1, block=2).unlink()
    before = set(files(tmp_path))
    warm = generate_once(launch, llama, tmp_path, tensor_parallel_size=3)
    assert (warm.usage.cached_tokens, outcome(warm)) == (256, outcome(cold))
    (added,) = set(files(tmp_path)) - before
    assert added.name.startswith("full-tp3-rank2-h2-3-")

    warm = generate_once(launch, llama, tmp_path, tensor_parallel_size=1)
    assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    listed = cache_command("ls", tmp_path)["layouts"]
    assert [(row["tp_size"], row["shards"]) for row in listed] == [(2, 15), (3, 1)]
    assert cache_command("verify", tmp_path)["good"] == 16
    # The limit leaves room for the first two blocks, and for either shard of the third.
    limit = cache_command("ls", tmp_path)["bytes"] * 11 // 32
    assert cache_command("gc", tmp_path, "--cache-store-size", limit)["shards"] == 4


def test_a_damaged_shard_is_replaced_by_another_size_or_by_a_hit(launch, llama, tmp_path):
    cold = generate_once(launch, llama, tmp_path)
    path = shard(tmp_path, rank=1, block=2)
    good = path.read_bytes()
    # Size 3 lacks its last head, and computes it. Size 2 then finds its heads in other shards.
    for size, cached in [(3, 256), (2, 1024)]:
        path.write_bytes(good[:-9])
        server = launch.serve(llama, cache_store=tmp_path, tensor_parallel_size=size)
        warm = server.generate(PROMPT, **FIELDS)
        assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (cached, 0)
        assert outcome(warm) == outcome(cold)
        assert store_counters(server, size - 1).corrupt == 1
        wait_for(lambda: path.read_bytes() == good)
        assert server.stop() == 0


def serve_released_store(launch, tmp_path, name, size):
    """Starts an exact server on a copy of data/store_v1, which must never be remade."""
    store = shutil.copytree(tiny.DATA / "store_v1", tmp_path / "store")
    model = tiny.build(name, tmp_path / "model")
    return launch.serve(
        model, device="cpu", cache_store=store, tensor_parallel_size=size, cache_store_max_age=0
    )


def test_a_released_servers_blocks_of_size_2_are_not_exact(launch, tmp_path):
    server = serve_released_store(launch, tmp_path, "llama", 2)
    assert server.generate(PROMPT[:261], cache_salt="tenant", **FIELDS).usage.cached_tokens == 0


def test_a_released_servers_blocks_of_size_1_are_exact_at_another_size(launch, tmp_path):
    server = serve_released_store(launch, tmp_path, "gemma4", 3)
    if (device := server.status().groups[0].ranks[0].device) != "cpu-1-AVX3":
        pytest.skip(f"data/store_v1 was written on cpu-1-AVX3, and this is {device}")
    warm = server.generate(PROMPT[:133], cache_salt="tenant", **FIELDS)
    assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (128, 0)
    assert outcome(warm) == outcome(server.generate(PROMPT[:133], **FIELDS))
