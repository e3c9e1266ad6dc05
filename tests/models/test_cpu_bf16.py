"""--device cpu-bf16: its error against transformers, its same tokens, and its own stored blocks."""

from pathlib import Path

import pytest

from support import tiny
from support.accuracy import REAL, score_real_model
from support.harness import outcome, refusal
from support.published import real_model
from support.stores import PROMPT, generate_once

CPU = Path("/proc/cpuinfo").read_text()
SUPPORTED = "AuthenticAMD" in CPU and "avx512_bf16" in CPU
needs_bf16 = pytest.mark.skipif(not SUPPORTED, reason="this is no AMD CPU with AVX512-BF16")


@pytest.mark.skipif(SUPPORTED, reason="this CPU can run it")
def test_an_unsupported_cpu_is_refused(tmp_path):
    assert "needs an AMD CPU" in refusal(tiny.build("llama", tmp_path), device="cpu-bf16")


@needs_bf16
def test_real_model_matches_transformers(launch):
    agreement, error, positions = score_real_model(
        launch.serve(real_model(), device="cpu-bf16"), REAL
    )
    print(f"{positions} positions: top token {agreement:.2%}, mean error {error:.4f}")
    assert agreement >= 0.98
    assert error < 0.02


@needs_bf16
def test_same_tokens_and_no_hit_on_the_plain_cpus_blocks(launch, tmp_path):
    model = tiny.build("llama_sharded_bf16", tmp_path / "model")

    def serve(**options):
        return generate_once(launch, model, tmp_path / "store", PROMPT[:300], **options)

    plain, cold = serve(), serve(device="cpu-bf16")
    warm = serve(device="cpu-bf16")
    chunked = serve(device="cpu-bf16", salt="other", max_num_batched_tokens=7, threads=3)
    split = serve(device="cpu-bf16", salt="split", tensor_parallel_size=3)
    assert [r.usage.cached_tokens for r in (cold, warm, chunked)] == [0, 256, 0]
    assert outcome(cold) == outcome(warm) == outcome(chunked) == outcome(split) != outcome(plain)
