"""--cache-reuse any: blocks from other tensor-parallel sizes and other backends."""

import numpy as np
import pytest

from support import tiny
from support.emulated import EMULATED, SMALL
from support.harness import mtp_config, outcome
from support.stores import (
    FIELDS,
    PROMPT,
    cache_command,
    first_logprobs,
    generate_once,
    store_counters,
)

SIZES = (1, 2, 3, 4)
FP32 = {"kv_cache_dtype": "float32"}


@pytest.mark.parametrize("name", ["llama", "gemma4", "glm4_moe"])
def test_every_pair_of_sizes_hits_every_whole_block(launch, tmp_path, name):
    """Each size has a prompt of its own, so one store holds every pair."""
    model, store = tiny.build(name, tmp_path / "model"), tmp_path / "store"
    options = FP32 | ({"speculative_config": mtp_config(2)} if name == "glm4_moe" else {})
    prompts = {size: tiny.prompt(3 * 128 + 5, size) for size in SIZES}
    cold = {
        size: generate_once(
            launch, model, store, prompts[size], tensor_parallel_size=size, **options
        )
        for size in SIZES
    }
    for reader in SIZES:
        server = launch.serve(
            model, cache_store=store, cache_reuse="any", tensor_parallel_size=reader, **options
        )
        for writer, prompt in prompts.items():
            warm = server.generate(prompt, **FIELDS)
            assert warm.usage.cached_tokens == 384
            assert warm.usage.inexact_tokens == (0 if reader == writer else 384)
            assert reader != writer or outcome(warm) == outcome(cold[writer])
            np.testing.assert_allclose(
                first_logprobs(warm), first_logprobs(cold[writer]), atol=1e-4
            )
        assert store_counters(server, reader - 1).misses.ListFields() == []
        assert server.stop() == 0


def test_an_mtp_modules_blocks_cross_sizes_too(launch, tmp_path):
    def read_bytes(**options):
        server = launch.serve(model, cache_store=tmp_path, cache_reuse="any", **options)
        assert server.generate(PROMPT, max_tokens=1).usage.inexact_tokens == 1024
        return store_counters(server).read_bytes

    model = tiny.build("glm4_moe", tmp_path / "model")
    generate_once(launch, model, tmp_path, speculative_config=mtp_config(1))
    stored = {row["class"]: row["bytes"] for row in cache_command("ls", tmp_path)["layouts"]}
    assert read_bytes(speculative_config=mtp_config(1)) == stored["full"] + stored["draft"]


GPU = {"device": "cuda", "env": EMULATED} | SMALL


@pytest.mark.parametrize(
    ("writer", "reader", "cached"),
    [
        ({"device": "reference"}, {"cache_reuse": "any"}, 128),
        (GPU, {"cache_reuse": "any", "tensor_parallel_size": 3}, 128),
        ({}, GPU | {"tensor_parallel_size": 1}, 128),
        ({}, GPU | {"deterministic": True}, 0),
    ],
    ids=["reference to cpu", "cuda to cpu", "cpu to cuda", "deterministic cuda is exact"],
)
def test_blocks_cross_backends(launch, tmp_path, writer, reader, cached):
    model = tiny.build("llama_f16", tmp_path / "model")
    cold = generate_once(launch, model, tmp_path, PROMPT[:133], **writer)
    warm = generate_once(launch, model, tmp_path, PROMPT[:133], **reader)
    assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (cached, cached)
    np.testing.assert_allclose(first_logprobs(warm), first_logprobs(cold), atol=0.05)


def test_what_follows_a_foreign_block_is_inexact_in_every_tier(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path, PROMPT[:260], tensor_parallel_size=3, **FP32)
    probe = launch.serve(llama, tensor_parallel_size=2, **FP32)
    pool = 70 * max(rank.page_bytes for rank in probe.status().groups[0].ranks)
    options = {"cache_reuse": "any", "cache_host_size": "8MB", "kv_cache_memory_bytes": pool}
    server = launch.serve(llama, cache_store=tmp_path, tensor_parallel_size=2, **options | FP32)

    def hit():
        usage = server.http("/v1/completions", {"prompt": PROMPT, "max_tokens": 1})[1]["usage"]
        return usage["prompt_tokens_details"]

    assert hit() == {"cached_tokens": 256, "inexact_tokens": 256}
    assert hit() == {"cached_tokens": 1024, "inexact_tokens": 1024}
    server.generate(tiny.prompt(1100, 1), max_tokens=1)
    assert hit() == {"cached_tokens": 1024, "inexact_tokens": 1024}
    assert server.status().host_hit_tokens > 900
    assert server.stop() == 0
    assert len(list(tmp_path.rglob("*-inexact.safetensors"))) == 2 * 6

    later = generate_once(launch, llama, tmp_path, cache_reuse="any", **FP32)
    assert (later.usage.cached_tokens, later.usage.inexact_tokens) == (1024, 1024)
    expected = outcome(probe.generate(PROMPT, **FIELDS))
    for cached in (0, 1024):
        exact = generate_once(launch, llama, tmp_path, **FP32)
        assert (exact.usage.cached_tokens, exact.usage.inexact_tokens) == (cached, 0)
        assert outcome(exact) == expected
    assert (
        generate_once(launch, llama, tmp_path, cache_reuse="any", **FP32).usage.inexact_tokens == 0
    )
