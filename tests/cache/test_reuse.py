"""--cache-reuse any: blocks of other numerics ids, which here come from other backends."""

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

FP32 = {"kv_cache_dtype": "float32"}


@pytest.mark.parametrize("name", ["llama", "gemma4"])
def test_heads_are_joined_from_another_size_of_another_backend(launch, tmp_path, name):
    model, store = tiny.build(name, tmp_path / "model"), tmp_path / "store"
    cold = generate_once(
        launch, model, store, PROMPT[:261], device="reference", tensor_parallel_size=3, **FP32
    )
    warm = generate_once(launch, model, store, PROMPT[:261], cache_reuse="any", **FP32)
    assert (warm.usage.cached_tokens, warm.usage.inexact_tokens) == (256, 256)
    np.testing.assert_allclose(first_logprobs(warm), first_logprobs(cold), atol=1e-4)


def test_an_mtp_modules_blocks_cross_backends_too(launch, tmp_path):
    model, store = tiny.build("glm4_moe", tmp_path / "model"), tmp_path / "store"
    drafts = {"speculative_config": mtp_config(1)}
    generate_once(launch, model, store, PROMPT[:261], device="reference", **drafts)
    server = launch.serve(model, cache_store=store, cache_reuse="any", **drafts)
    assert server.generate(PROMPT[:261], max_tokens=1).usage.inexact_tokens == 256
    stored = {row["class"]: row["bytes"] for row in cache_command("ls", store)["layouts"]}
    assert store_counters(server).read_bytes == stored["full"] + stored["draft"]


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
    generate_once(launch, llama, tmp_path, PROMPT[:260], device="reference", **FP32)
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
