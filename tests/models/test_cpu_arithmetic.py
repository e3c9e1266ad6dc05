"""The CPU's faster arithmetic: when it is taken, its error, its same tokens and its own blocks."""

from pathlib import Path

import numpy as np
import pytest

from support import tiny
from support.accuracy import REAL, logprobs, score_real_model
from support.harness import outcome, refusal
from support.published import real_model
from support.stores import PROMPT, generate_once

CPU = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "AuthenticAMD" in CPU and "avx512_bf16" in CPU
HAS_VNNI = "avx512_vnni" in CPU and "avx512_vbmi2" in CPU
HAS_INT8 = HAS_VNNI or ("avx2" in CPU and "avx512bw" not in CPU)
needs_bf16 = pytest.mark.skipif(not HAS_BF16, reason="this is no AMD CPU with AVX512-BF16")
needs_int8 = pytest.mark.skipif(not HAS_INT8, reason="this CPU has no kernels for 8-bit inputs")


@pytest.mark.skipif(HAS_BF16, reason="this CPU can run it")
def test_an_unsupported_cpu_is_refused(tmp_path):
    assert "needs an AMD CPU" in refusal(tiny.build("llama", tmp_path), device="cpu-bf16")


@pytest.mark.parametrize(
    ("options", "bf16", "int8"),
    [
        ({}, HAS_BF16, False),
        ({"quantization": "int4"}, HAS_BF16, HAS_INT8),
        ({"quantization": "int4", "device": "cpu"}, False, False),
        ({"quantization": "int4", "dtype": "float32"}, False, False),
        ({"quantization": "int4", "dtype": "float16", "device": "cpu-fast"}, False, HAS_INT8),
        ({"kv_cache_dtype": "float32", "device": "cpu-fast"}, False, False),
    ],
)
def test_the_arithmetic_that_is_taken(launch, tmp_path, options, bf16, int8):
    server = launch.serve(tiny.build("llama_sharded_bf16", tmp_path), **options)
    device = server.status().groups[0].ranks[0].device
    assert ("-bf16" in device, "-int8" in device) == (bf16, int8)


@needs_bf16
def test_float32_products_match_transformers_more_closely(launch):
    """test_models.py holds the default to the same bounds, on longer texts."""
    errors = [
        score_real_model(launch.serve(real_model(), device=device), ["prose", "code"])[1]
        for device in ("cpu", "auto")
    ]
    assert errors[0] < errors[1] < 0.02


@needs_int8
def test_8_bit_inputs_add_little_to_the_error_of_4_bit_weights(launch):
    text = REAL["prose"]
    fast, exact = (
        logprobs(launch.serve(real_model(), quantization="int4", device=device), text["ids"])
        for device in ("auto", "cpu")
    )
    errors = [np.abs(scores - text["logprobs"]).mean() for scores in (fast, exact)]
    print(
        f"mean errors {errors[0]:.4f} and {errors[1]:.4f}; {np.abs(fast - exact).mean():.4f} apart"
    )
    assert 0 < np.abs(fast - exact).mean() < 0.08
    assert errors[0] < errors[1] + 0.02


@pytest.mark.parametrize(
    "fast",
    [
        pytest.param({"device": "cpu-bf16"}, marks=needs_bf16, id="bf16"),
        pytest.param({"device": "auto", "quantization": "int4"}, marks=needs_int8, id="int4"),
    ],
)
def test_same_tokens_and_no_hit_on_the_plain_cpus_blocks(launch, tmp_path, fast):
    model = tiny.build("llama_sharded_bf16", tmp_path / "model")

    def serve(**options):
        return generate_once(launch, model, tmp_path / "store", PROMPT[:300], **fast | options)

    plain = serve(device="cpu")
    upgraded = serve(cache_reuse="any")
    cold, warm = serve(), serve()
    chunked = serve(salt="other", max_num_batched_tokens=7, threads=3)
    split = serve(salt="split", tensor_parallel_size=3)
    assert [r.usage.cached_tokens for r in (upgraded, cold, warm, chunked)] == [256, 0, 256, 0]
    assert outcome(cold) == outcome(warm) == outcome(chunked) == outcome(split) != outcome(plain)
