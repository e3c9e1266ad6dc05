"""Every part of tools/gpu-check that needs neither a GPU nor PyTorch, from an unpacked bundle."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from gpu_check import report
from release.bundling.toolchain import Toolchain
from support.harness import ROOT

TOOL = ROOT / "tools/gpu-check"
slow = pytest.mark.skipif(
    "ALL_REHEARSALS" not in os.environ, reason="it takes a minute, so tools/test --full runs it"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """The folder of an unpacked bundle."""
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([TOOL, "pack", folder / "bundle.tar.gz"], check=True)
    assert (folder / "bundle.tar.gz").stat().st_size < 50e6
    with tarfile.open(folder / "bundle.tar.gz") as archive:
        archive.extractall(folder, filter="tar")
    return folder / "gpu-check"


def run_stages(bundle, out, device, *stages, env=None):
    """Runs stages of the bundle.

    Returns the exit code, each check's status and result by its name, and what was printed.
    """
    words = [bundle / "gpu-check", "run", *stages, "--device", device, "--out", out]
    ran = subprocess.run(
        words, capture_output=True, text=True, env=os.environ | (env or {}), check=False
    )
    rows = [row for stage in stages for row in json.loads((out / f"{stage}.json").read_text())]
    print(ran.stdout, ran.stderr)
    return (
        ran.returncode,
        {row["check"]: (row["status"], row["result"]) for row in rows},
        ran.stdout,
    )


def checks_with(status, rows):
    """Returns the names of the checks that have this status."""
    return {name for name, row in rows.items() if row[0] == status}


@pytest.mark.parametrize(("rehearsal", "command", "stage"), [(False, 60, 450), (True, 300, 2250)])
def test_only_a_rehearsal_gets_longer_time_limits(tmp_path, monkeypatch, rehearsal, command, stage):
    monkeypatch.setattr(report, "time", SimpleNamespace(monotonic=lambda: 0))
    limit = report.Stage("kernels", tmp_path, rehearsal).time_limit
    assert (limit(60), limit(float("inf"))) == (command, stage)


@slow
def test_the_proofs_pass_on_the_emulator(bundle, tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\nshift 4\nexec "$@"\n')
    sanitizer.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    code, rows, _ = run_stages(
        bundle,
        tmp_path,
        "emulator",
        "kernels",
        "sanitizers",
        "serving",
        "ranks",
        env=path,
    )
    assert checks_with("ok", rows) >= {
        "doctor: nccl",
        "PTX wrappers",
        "quantised products",
        "conformance",
        "compute-sanitizer racecheck",
        "TP=1: same tokens",
        "int8, TP=1: same tokens",
        "TP=2: store round trip",
        "TP=2: a rank killed while decoding",
        "TP=3: logprobs",
        "TP=3: same tokens",
    }
    assert rows["a checkpoint from transformers"] == ("skip", "torch is not installed")
    # A container's default /dev/shm is too small for several GPUs, emulated or not.
    assert checks_with("FAIL", rows) <= {"doctor: /dev/shm"}
    assert code == len(checks_with("FAIL", rows))


@slow
def test_every_size_and_family_is_checked_on_the_emulator(bundle, tmp_path):
    code, rows, _ = run_stages(bundle, tmp_path, "emulator", "any-size", "families")
    assert code == 0
    assert checks_with("ok", rows) >= {
        "same tokens at any size",
        "GLM-4.5, whole experts: same tokens at any size",
        "Gemma 4, TP=1: store round trip",
        "Qwen3-MoE, TP=1: same tokens",
        "GLM-4.5, TP=2: same tokens",
        "Qwen3.5, TP=2: logprobs",
        "DeepSeek-V3, TP=1: store round trip",
        "GLM-5, TP=2: same tokens",
        "GLM-5.3-Flash, TP=1: logprobs",
        "gpt-oss, TP=2: logprobs",
        "Gemma 4 with experts, TP=1: same tokens",
        "Qwen3.5, TP=2: store round trip",
    }


@slow
def test_each_quantised_format_is_checked_on_the_emulator(bundle, tmp_path):
    # The defect is in the kernel of one format, so only that format's checks may fail.
    defect = {"SHARDWELL_EMULATOR_DEFECT": "tiled_quantized_gemm/grouped-int8:wrong"}
    code, rows, _ = run_stages(bundle, tmp_path, "emulator", "quantized", env=defect)
    assert (code, checks_with("FAIL", rows)) == (1, {"GPTQ, 8 bits, TP=1: logprobs"})
    assert "int8 in groups of 64" in rows["GPTQ, 8 bits, TP=1: logprobs"][1]
    formats = ["int8", "FP8", "int4", "block FP8", "AWQ", "NVFP4", "GPTQ, desc_act"]
    assert checks_with("ok", rows) >= {
        *(f"{name}, TP=1: logprobs" for name in [*formats, "FP8 cache"]),
        "Qwen3-MoE, block FP8, TP=1: logprobs",
        "Qwen3-MoE, GPTQ, desc_act, TP=2: logprobs",
        "GPTQ, desc_act, FP8 cache, TP=1: same tokens",
        "GPTQ, desc_act, FP8 cache, TP=1: store round trip",
    }


@slow
def test_each_candidate_is_checked_and_timed_on_the_emulator(bundle, tmp_path):
    stages = ["candidates", "candidate-speed", "collective-speed"]
    code, rows, _ = run_stages(bundle, tmp_path, "emulator", *stages)
    assert (code, checks_with("skip", rows)) == (0, set())
    libraries = {"flashinfer-prefill", "flashinfer-mla", "cublaslt-fp8", "cutlass-experts"}
    assert {name.split(",")[0] for name in rows if name.endswith("logprobs")} == libraries
    timed = {name.split(",")[0] for name, row in rows.items() if "without it" in row[1]}
    others = {"cublaslt", "small-batch-gemm", "split-attention", "fused-mlp"}
    assert timed == libraries | others | {"nccl-all-reduce", "nccl-symmetric", "sharded-sampling"}


@slow
def test_adapters_new_weights_and_embeddings_are_checked_on_the_emulator(bundle, tmp_path):
    code, rows, _ = run_stages(bundle, tmp_path, "emulator", "fine-tunes", "lora-speed")
    assert code == 0
    assert checks_with("ok", rows) == {
        "an adapter's logprobs",
        "adapters in one batch",
        "sleep and new weights",
        "embeddings",
        "16 streams over 8 adapters of rank 16",
    }


def test_the_libraries_kernels_have_hoppers_matrix_instructions(bundle):
    """With the wrong flags, they would compile without a warning, but to traps."""
    tools = Toolchain.install().package / "bin"

    def dump(*words):
        command = [tools / "cuobjdump", "-arch=sm_90a", *words, bundle / "bin/libshardwell_cuda.so"]
        env = os.environ | {"NVDISASM_PATH": str(tools)}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    kinds = "PrefillWithKVCacheKernel|BatchMLAPageAttentionHopperKernel|GemmUniversal"
    names = re.findall(rf"Function (\w*(?:{kinds})\w*):", dump("-res-usage"))
    found = sorted(
        (re.search(kinds, code)[0], *set(re.findall(r"\b[HQ]GMMA\b", code)))
        for code in dump("-sass", "-fun", ",".join(names)).split("Function : ")[1:]
    )
    assert found == [
        ("BatchMLAPageAttentionHopperKernel", "HGMMA"),
        ("GemmUniversal", "HGMMA"),
        ("GemmUniversal", "QGMMA"),
        ("PrefillWithKVCacheKernel", "HGMMA"),
        ("PrefillWithKVCacheKernel", "HGMMA"),
    ]


def test_the_bundle_has_the_licences_of_the_libraries_kernels(bundle):
    for name in ("flashinfer", "flash-attention", "cutlass", "cccl"):
        assert "Copyright" in (bundle / "licenses" / name / "LICENSE").read_text()


FIRST = [
    "kernels",
    "logprobs",
    "a long prompt beside many streams",
    "TP=2: logprobs",
    "TP=2: a rank killed while decoding",
    "8B: one stream",
]


def test_the_first_stage_passes_in_order_with_the_nccl_settings_that_users_get(bundle, tmp_path):
    _, rows, _ = run_stages(bundle, tmp_path, "emulator", "first", env={"NCCL_DEBUG": "INFO"})
    assert [name for name in rows if name in FIRST] == FIRST
    assert checks_with("ok", rows) >= {*FIRST, "doctor: nccl", "8B: self-check"}
    assert checks_with("FAIL", rows) <= {"doctor: /dev/shm"}
    assert "NCCL INFO NCCL_SOCKET_IFNAME=lo" in (tmp_path / "first.log").read_text()


@slow
def test_the_first_stage_names_a_feature_that_the_self_check_missed_and_goes_on(bundle, tmp_path):
    defect = {"SHARDWELL_EMULATOR_DEFECT": "replay:late"}
    code, rows, _ = run_stages(bundle, tmp_path, "emulator", "first", env=defect)
    assert code == 1
    causes = [result for name, (_, result) in rows.items() if name.endswith("the cause")]
    assert causes == ["graphs is at fault: it passes with that feature off"]
    assert "8B: one stream, without graphs" in checks_with("ok", rows)


@slow
def test_a_timing_fails_if_the_self_check_has_switched_a_feature_off(bundle, tmp_path):
    defect = {"SHARDWELL_EMULATOR_DEFECT": "capture:error"}
    _, rows, _ = run_stages(bundle, tmp_path, "emulator", "scaling", env=defect)
    assert checks_with("FAIL", rows) == {"TP=1", "TP=2"}
    assert "the self-check switched off graphs" in rows["TP=2"][1]


def test_the_benchmarks_run_on_the_cpu_and_share_one_table(bundle, tmp_path):
    run_stages(bundle, tmp_path, "cpu", "startup")
    stages = ["attention", "speed", "fp8-cache-speed", "family-speed", "quantized-speed"]
    stages += ["transformers", "scaling", "any-size-speed"]
    code, rows, printed = run_stages(bundle, tmp_path, "cpu", *stages)
    assert code == 0
    assert checks_with("ok", rows) >= {
        "prefill attention, 20",
        "decode, 256 streams",
        "--deterministic prefill",
        "8 streams, 20k in, 2k out, FP8 cache: output",
        "TP=2",
        "any-size, TP=2: prefill",
        "Qwen3-30B-A3B",
        "Qwen3.5-35B-A3B",
        "8B, adaptive MTP",
        "Qwen3-30B-A3B, AWQ",
    }
    for name in ("int8", "block FP8", "AWQ", "NVFP4", "FP8 cache"):
        assert rows[f"8B, {name}"][1].endswith("of bfloat16's)")
    assert "FP8 cache" in rows["prefill attention, 20"][1]
    assert "compiled transformers, 1 streams" in checks_with("skip", rows)
    assert "ready, from safetensors" in printed


def test_without_a_gpu_each_check_fails_and_the_next_still_runs(bundle, tmp_path):
    code, rows, _ = run_stages(bundle, tmp_path, "cuda", "kernels", "speed")
    assert code == 1
    assert checks_with("FAIL", rows) >= {
        "doctor: cuda",
        "PTX wrappers",
        "conformance",
        "serving",
        "--deterministic",
    }
    assert "--device cuda" in rows["serving"][1]


def test_a_fault_in_a_kernel_fails_the_serving_stage(bundle, tmp_path):
    faulty = shutil.copytree(bundle, tmp_path / "faulty")
    mutant = "kernels/cuda/runtime/emulator/libnext_page.so"
    subprocess.run([TOOL.with_name("bazel"), "build", mutant], check=True, capture_output=True)
    shutil.copyfile(
        TOOL.parents[1] / "bazel-bin" / mutant, faulty / "bin/libshardwell_cuda_emulated.so"
    )
    code, rows, _ = run_stages(faulty, tmp_path, "emulator", "serving")
    assert code == 1
    assert "TP=1: same tokens" in checks_with("FAIL", rows)
