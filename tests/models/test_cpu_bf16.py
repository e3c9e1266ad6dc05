"""--device cpu-bf16: its error against transformers, and the promises."""

from pathlib import Path

import pytest

from support import tiny
from support.accuracy import REAL, real_scores
from support.harness import outcome, refusal
from support.published import real_model
from support.stores import PROMPT, once

CPU = Path("/proc/cpuinfo").read_text()
FAST = "AuthenticAMD" in CPU and "avx512_bf16" in CPU
needs_it = pytest.mark.skipif(not FAST, reason="this is no AMD CPU with AVX512-BF16")


@pytest.mark.skipif(FAST, reason="this CPU can run it")
def test_another_cpu_refuses_it(tmp_path):
    assert "needs an AMD CPU" in refusal(tiny.build("llama", tmp_path), device="cpu-bf16")


@needs_it
def test_real_model_matches_transformers(launch):
    agreement, error, positions = real_scores(launch.serve(real_model(), device="cpu-bf16"), REAL)
    print(f"{positions} positions: top token {agreement:.2%}, mean error {error:.4f}")
    assert agreement >= 0.98
    assert error < 0.02


@needs_it
def test_it_keeps_its_bits_and_takes_no_others(launch, tmp_path):
    model = tiny.build("llama_sharded_bf16", tmp_path / "model")

    def serve(**options):
        return once(launch, model, tmp_path / "store", PROMPT[:300], **options)

    plain, cold = serve(), serve(device="cpu-bf16")
    warm = serve(device="cpu-bf16")
    chunked = serve(device="cpu-bf16", salt="other", max_num_batched_tokens=7, threads=3)
    assert [r.usage.cached_tokens for r in (cold, warm, chunked)] == [0, 256, 0]
    assert outcome(cold) == outcome(warm) == outcome(chunked) != outcome(plain)
