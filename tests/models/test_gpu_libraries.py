"""Servers on emulated GPUs that pose as Hopper, and so stand in for the libraries' kernels."""

import re
import statistics

import pytest

from gpu_check import models
from support.emulated import EMULATED, FIELDS, slow_case
from support.harness import outcome
from support.plan import plan_size, write_config

HOPPER = EMULATED | {"SHARDWELL_EMULATOR_HOPPER": "1"}
OPTIONS = {"load_format": "dummy", "max_model_len": 512}
ON_GPU = OPTIONS | {"device": "cuda", "max_num_batched_tokens": 72, "max_num_seqs": 2}

DENSE = models.TINY_FOR_LIBRARIES
EXPERTS = DENSE | {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2}
EXPERTS |= {"moe_intermediate_size": 128}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
WINDOWED = DENSE | {"model_type": "mistral", "sliding_window": 40}
LATENT = models.latent(DENSE, heads=2)
PROMPT = models.prompt(DENSE, 150, seed=0)


def chosen(server):
    """Returns the features that the server's largest step took."""
    return set(re.search(r"the largest step uses (\S+)", server.log)[1].split(","))


def disabled(server):
    return {entry.name: entry.cause for entry in server.status().groups[0].disabled_gpu_features}


def logprob_error(server, reference):
    """Returns the mean error of a prompt's logprobs, or of two streams' tokens if it is larger."""
    pairs = zip(server.score(PROMPT)[1:], reference.score(PROMPT)[1:], strict=True)
    errors = [statistics.fmean(abs(a.chosen.logprob - b.chosen.logprob) for a, b in pairs)]
    prompts = [PROMPT, PROMPT[5:30]]
    for prompt, call in [(prompt, server.start(prompt, **FIELDS)) for prompt in prompts]:
        choice = call.result().choices[0]
        expected = reference.score(prompt + list(choice.token_ids))[-len(choice.token_ids) :]
        pairs = zip(choice.logprobs, expected, strict=True)
        errors.append(statistics.fmean(abs(a.chosen.logprob - b.chosen.logprob) for a, b in pairs))
    return max(errors)


@pytest.mark.parametrize(
    ("config", "flags", "features", "limit"),
    [
        (EXPERTS | BLOCK_FP8, {}, {"flashinfer-prefill", "cublaslt-fp8", "cutlass-experts"}, 0.15),
        (LATENT, {}, {"flashinfer-mla"}, 0.05),
        slow_case(WINDOWED, {}, {"flashinfer-prefill"}, 0.05),
        slow_case(WINDOWED, {"kv_cache_dtype": "fp8"}, {"flashinfer-prefill"}, 0.05),
        slow_case(DENSE, {"quantization": "fp8"}, {"cublaslt-fp8"}, 0.15),
        slow_case(
            EXPERTS,
            {"tensor_parallel_size": 2, "enable_expert_parallel": True},
            {"flashinfer-prefill", "cutlass-experts"},
            0.05,
        ),
    ],
)
def test_the_libraries_kernels_serve(launch, tmp_path, config, flags, features, limit):
    model = models.write_folder(tmp_path / "model", config)
    server = launch.serve(model, env=HOPPER, **ON_GPU | flags)
    assert disabled(server) == {}
    assert chosen(server) >= features
    assert re.search(r"captured [1-9]\d* graphs", server.log)
    assert logprob_error(server, launch.serve(model, device="cpu", **OPTIONS | flags)) < limit


@pytest.mark.parametrize(
    ("defect", "feature", "config", "flags"),
    [
        ("prefill:wrong:1", "flashinfer-prefill", DENSE, {"tensor_parallel_size": 2}),
        ("mla:wrong", "flashinfer-mla", LATENT, {}),
        ("fp8-gemm:wrong", "cublaslt-fp8", DENSE, {"quantization": "fp8"}),
        ("grouped-gemm:wrong", "cutlass-experts", EXPERTS, {}),
        slow_case("widen_pages:wrong", "flashinfer-prefill", DENSE, {"kv_cache_dtype": "fp8"}),
        slow_case("locate_contexts:wrong", "flashinfer-prefill", DENSE, {}),
        slow_case("quantize_rows:wrong", "cublaslt-fp8", DENSE | BLOCK_FP8, {}),
        slow_case("grouped-gemm:wrong", "cutlass-experts", EXPERTS | BLOCK_FP8, {}),
        # These leave the GPU broken, or end the process.
        slow_case("mla:error", "flashinfer-mla", LATENT, {}),
        slow_case("grouped-gemm:crash", "cutlass-experts", EXPERTS, {"deterministic": True}),
    ],
)
def test_a_faulty_library_is_switched_off_on_all_ranks(
    launch, tmp_path, defect, feature, config, flags
):
    model = models.write_folder(tmp_path / "model", config)
    env = HOPPER | {"SHARDWELL_EMULATOR_DEFECT": defect}
    server = launch.serve(model, env=env, **ON_GPU | flags)
    assert disabled(server) == {feature: "self_check"}
    assert server.generate(PROMPT[:70], **FIELDS).choices[0].token_ids


@pytest.mark.slow_to_emulate
def test_a_library_is_part_of_the_numerics_id_and_can_be_switched_off_by_name(launch, tmp_path):
    model = models.write_folder(tmp_path / "model", DENSE | BLOCK_FP8)

    def serve(env=HOPPER, **flags):
        server = launch.serve(model, env=env, **ON_GPU | flags)
        return server.status().groups[0].numerics_id, outcome(server.generate(PROMPT, **FIELDS))

    sound, told = serve(), serve(disable_gpu_features="cublaslt-fp8")
    assert sound[0] != told[0]
    assert sound[1] != told[1]
    assert serve(HOPPER | {"SHARDWELL_EMULATOR_DEFECT": "fp8-gemm:wrong"}) == told


@pytest.mark.parametrize("mode", [True, slow_case("any-size")])
def test_when_deterministic_a_library_is_used_only_if_it_gives_our_kernels_bits(
    launch, tmp_path, mode
):
    model = models.write_folder(tmp_path / "model", EXPERTS)
    options = ON_GPU | {"deterministic": mode}
    sound = launch.serve(model, env=HOPPER, **options)
    other_order = HOPPER | {"SHARDWELL_EMULATOR_DEFECT": "grouped-gemm-order:wrong"}
    unlike = launch.serve(model, env=other_order, **options)
    assert chosen(sound) - chosen(unlike) == {"cutlass-experts"}
    assert "flashinfer-prefill" not in chosen(sound)
    assert disabled(sound) == disabled(unlike) == {}
    assert sound.status().groups[0].numerics_id == unlike.status().groups[0].numerics_id
    assert outcome(sound.generate(PROMPT, **FIELDS)) == outcome(unlike.generate(PROMPT, **FIELDS))


def test_a_plan_counts_the_rounded_activations_and_the_staged_pages(tmp_path):
    model = write_config(tmp_path, models.LLAMA_8B)

    def working_bytes(**flags):
        return plan_size(model, 1, max_num_batched_tokens=8192, **flags)["working_bytes"]

    # Weights in FP8 and in int8 differ in nothing else.
    rounded = working_bytes(quantization="fp8") - working_bytes(quantization="int8")
    assert rounded == pytest.approx(8192 * models.LLAMA_8B["intermediate_size"], rel=0.05)
    staged = working_bytes(kv_cache_dtype="fp8") - working_bytes()
    assert staged == pytest.approx(256 * 2**20, rel=0.1)
