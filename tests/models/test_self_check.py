"""A GPU group's self-check, with defects planted in emulated GPUs (see the emulator's defect.h)."""

import functools
import os
import re
import signal

import pytest

from support import tiny
from support.emulated import (
    EMULATED,
    FIELDS,
    SMALL,
    greedy_logprob_gap,
    run_alone,
    run_together,
    slow_case,
)
from support.harness import Launcher, outcome, refusal, run

FEATURES = [
    "cublaslt",
    "small-batch-gemm",
    "split-attention",
    "overlapped-launches",
    "graphs",
    "nccl-all-reduce",
    "nccl-all-to-all",
    "fused-mlp",
    "flashinfer-prefill",
    "flashinfer-mla",
    "cublaslt-fp8",
    "cutlass-experts",
    "nccl-symmetric",
    "sharded-sampling",
]
TWO_RANKS = {"device": "cuda", "tensor_parallel_size": 2} | SMALL
SHORT_REQUEST = {"prompt": tiny.prompt(9, 3), **FIELDS}


def planted(defect):
    """Returns the environment that plants a defect in the emulated GPUs."""
    return EMULATED | {"SHARDWELL_EMULATOR_DEFECT": defect}


def disabled(server):
    """Returns the cause for each GPU feature that is off, from the status."""
    return {entry.name: entry.cause for entry in server.status().groups[0].disabled_gpu_features}


def disabled_in_metrics(server):
    """Returns the cause for each GPU feature that is off, from the metrics."""
    names = server.metrics()
    return {key[2]: key[3] for key in names if key[0] == "shardwell_gpu_feature_disabled"}


@pytest.fixture(scope="module")
def reference(llama):
    """A server of the same model on the reference backend."""
    with Launcher() as launcher:
        yield launcher.serve(llama, device="reference")


@pytest.fixture(scope="module")
def outcome_without(llama):
    """A function that gives SHORT_REQUEST's outcome when a flag has switched one feature off."""

    @functools.cache
    def serve_and_generate(feature, **options):
        with Launcher() as launcher:
            options = TWO_RANKS | options
            told = launcher.serve(llama, env=EMULATED, disable_gpu_features=feature, **options)
            assert disabled(told) == {feature: "flag"}
            return outcome(told.generate(**SHORT_REQUEST))

    return serve_and_generate


@pytest.mark.parametrize(
    ("defect", "feature", "options"),
    [
        ("gemm:wrong:1", "cublaslt", {}),
        ("small_gemm:wrong:0", "small-batch-gemm", {}),
        ("small_quantized_gemm:wrong:1", "small-batch-gemm", {"quantization": "int8"}),
        ("merge:wrong:1", "split-attention", {}),
        slow_case("fused-merge:wrong:0", "split-attention", {}),
        ("fused-gate:wrong:1", "fused-mlp", {}),
        ("early:wrong:0", "overlapped-launches", {}),
        ("replay:wrong:1", "graphs", {}),
        ("all-reduce:wrong:1", "nccl-all-reduce", {}),
        ("all-to-all:wrong:0", "nccl-all-to-all", {"deterministic": True}),
        ("symmetric:wrong:1", "nccl-symmetric", {}),
        slow_case("symmetric:wrong:0", "nccl-symmetric", {"deterministic": True}),
        slow_case("register:error:1", "nccl-symmetric", {}),
        ("propose_tokens:wrong:1", "sharded-sampling", {}),
        slow_case("decide_tokens:wrong:0", "sharded-sampling", {}),
        # A call that fails, a device that is broken by it, and a process that dies of it.
        ("capture:error:1", "graphs", {}),
        ("all-reduce:error:0", "nccl-all-reduce", {}),
        ("small_gemm:error:1", "small-batch-gemm", {}),
        ("replay:crash:1", "graphs", {}),
    ],
)
def test_a_faulty_fast_path_is_switched_off_on_all_ranks(
    launch, llama, reference, outcome_without, defect, feature, options
):
    server = launch.serve(llama, env=planted(defect), **TWO_RANKS | options)
    assert disabled(server) == disabled_in_metrics(server) == {feature: "self_check"}
    assert len(re.findall(f"warning.* {feature} failed its self-check", server.log)) == 1
    assert f"GPU feature {feature} is off" in run("status", "--server", server.address).stdout
    # 8-bit weights make a slightly different model from the reference's.
    assert greedy_logprob_gap(server, reference) < (0.2 if "quantization" in options else 0.02)

    # The rank without the defect has switched the feature off too: the bits are those of a group
    # that was told to by a flag.
    assert outcome(server.generate(**SHORT_REQUEST)) == outcome_without(feature, **options)


@pytest.mark.parametrize(
    ("defect", "feature"),
    [("early:hang:1", "overlapped-launches"), ("all-reduce:hang:1", "nccl-all-reduce")],
    ids=["while a rank loads", "while the ranks join"],
)
def test_a_fast_path_that_hangs_is_switched_off(launch, llama, reference, defect, feature):
    timeout = 60 if "SHARDWELL_SANITIZED" in os.environ else 8
    server = launch.serve(llama, env=planted(defect), step_timeout=timeout, **TWO_RANKS)
    (entry,) = server.status().groups[0].disabled_gpu_features
    assert entry.name == feature
    assert re.match(r"rank \d, .*: it hung for", entry.reason)
    assert greedy_logprob_gap(server, reference) < 0.02


def test_symmetric_memory_is_left_alone_with_an_older_nccl(launch, llama, reference):
    env = planted("register:crash") | {"SHARDWELL_EMULATOR_NCCL": "22907"}
    server = launch.serve(llama, env=env, **TWO_RANKS)
    assert disabled(server) == {}
    assert greedy_logprob_gap(server, reference) < 0.02


def test_sampling_from_shares_changes_no_token(launch, llama):
    """Logprobs need the gathered logits, so they put a request on the plain path."""
    server = launch.serve(llama, env=EMULATED, **TWO_RANKS | {"deterministic": True})
    filters = [{}, {"top_k": 5}, {"top_p": 0.9}, {"temperature": 0, "repetition_penalty": 2}]
    calls = [
        server.start(tiny.prompt(9), **{"max_tokens": 6, "temperature": 1, "seed": 3} | one | other)
        for other in ({}, {"logprobs": 1})
        for one in filters
    ]
    tokens = [list(call.result().choices[0].token_ids) for call in calls]
    assert tokens[:4] == tokens[4:]


def test_a_feature_stays_off_for_a_rank_that_replaces_the_faulty_one(launch, llama, reference):
    options = {"tensor_parallel_size": 2} | SMALL
    server = launch.coordinator(llama, **options)
    workers = [launch.worker(server, env=EMULATED, device="cuda:0")]
    faulty = launch.worker(server, env=planted("replay:wrong"), device="cuda:1")
    server.wait_until_ready()
    faulty.stop(signal.SIGKILL)
    logs = faulty.log
    workers.append(launch.worker(server, env=EMULATED, device="cuda:2"))
    assert greedy_logprob_gap(server, reference) < 0.02
    assert disabled(server) == {"graphs": "self_check"}
    logs += "".join(worker.log for worker in workers)
    assert re.findall(r"captured (\d+) graphs", logs) == ["0", "0"]


@pytest.mark.parametrize(
    ("defect", "name", "says"),
    [
        ("tiled_gemm:wrong:1", "llama", "the product with .* weights: row"),
        ("attend:wrong:0", "llama", "attention: "),
        ("move_pages:wrong:1", "llama", "KV pages changed"),
        ("add_and_norm:wrong:1", "llama", "the norm: row"),
        ("embed:wrong:1", "llama", "a miniature of the model: "),
        ("choose_experts:wrong:0", "qwen3_moe", "the choice of experts: "),
        ("latent_attend:wrong:1", "deepseek_v3", "latent attention: "),
        ("score_groups:wrong:0", "glm_moe_dsa", "latent attention: "),
        ("multiply_heads:wrong:0", "deepseek_v3", "a miniature of the model: "),
        ("write_streams:wrong:1", "glm5_next", "a miniature of the model: "),
        ("all-gather:wrong:1", "llama", "gathering the logits: row"),
        ("sum_parts:wrong:0", "llama", "a sum over the ranks: row"),
    ],
)
def test_a_faulty_plain_path_is_refused(tmp_path, defect, name, says):
    said = refusal(tiny.build(name, tmp_path), env=planted(defect), **TWO_RANKS)
    assert re.search(f"fails its self-check on a plain path.*{says}.*Please report", said), said


def test_a_faulty_merge_of_latent_attention_is_switched_off(launch, tmp_path):
    model = tiny.build("deepseek_v3", tmp_path)
    server = launch.serve(model, env=planted("latent_merge:wrong"), device="cuda", **SMALL)
    assert disabled(server) == {"split-attention": "self_check"}


@pytest.mark.parametrize(
    ("defect", "options"),
    [("fused-gate", {}), slow_case("fused-gather", {"quantization": "int8"})],
)
def test_a_faulty_fusion_in_the_experts_is_switched_off(launch, tmp_path, defect, options):
    model = tiny.build("qwen3_moe", tmp_path)
    # Under --deterministic, only the experts' kernel is fused.
    options = options | SMALL | {"device": "cuda", "deterministic": True}
    server = launch.serve(model, env=planted(f"{defect}:wrong"), **options)
    assert disabled(server) == {"fused-mlp": "self_check"}


def declaring(name, folder, **quantization_config):
    """Returns a tiny checkpoint whose dummy weights are quantised as this config says."""
    model = tiny.build(name, folder)
    tiny.edit_json(model / "config.json", quantization_config=quantization_config)
    return model


DESC_ACT = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}


@pytest.mark.parametrize(
    ("kernel", "config", "says"),
    [
        (
            "tiled_quantized_gemm/grouped-fp8",
            {"quant_method": "fp8", "weight_block_size": [128, 128]},
            "weights (FP8 in groups of 128 with float32 scales): row",
        ),
        (
            "tiled_quantized_gemm/int4/float16/tall",
            {"quant_method": "awq", "bits": 4, "group_size": 64},
            "weights (int4 in groups of 64 with bfloat16 scales and zero points): row",
        ),
        ("reorder_inputs", DESC_ACT, "scales) in an input order of their own: row"),
    ],
)
def test_a_faulty_product_is_refused_by_its_encoding(tmp_path, kernel, config, says):
    model = declaring("llama", tmp_path, **config)
    options = {"load_format": "dummy", "dtype": "float16"} | TWO_RANKS
    said = refusal(model, env=planted(f"{kernel}:wrong:1"), **options)
    assert re.search(f"on a plain path.*the product with .*{re.escape(says)}", said), said


def test_a_faulty_lookup_of_quantised_embeddings_is_refused(llama):
    said = refusal(llama, env=planted("quantized_embed:wrong:0"), quantization="int8", **TWO_RANKS)
    assert re.search(r"on a plain path.*\(int8\), as embeddings: row", said), said


def test_ranks_that_cannot_cut_their_inputs_check_their_gathers_and_keep_every_fast_path(
    launch, tmp_path
):
    model = declaring("qwen3_moe", tmp_path, **DESC_ACT)
    options = {"load_format": "dummy", "dtype": "float16", "enable_expert_parallel": True}
    options |= TWO_RANKS | {"max_num_batched_tokens": 32, "max_num_seqs": 2}
    said = refusal(model, env=planted("join_shares/float16:wrong:1"), **options)
    assert re.search("on a plain path.*gathering the activations: row", said), said
    server = launch.serve(model, env=EMULATED, **options)
    assert disabled(server) == {}
    assert re.search(r"captured [1-9]\d* graphs", server.log)
    reference = launch.serve(model, device="reference", load_format="dummy", dtype="float16")
    assert greedy_logprob_gap(server, reference) < 0.02


def test_a_faulty_gather_of_whole_experts_is_refused(tmp_path):
    options = {"deterministic": "any-size", "enable_expert_parallel": True} | TWO_RANKS
    env = planted("clear_other_experts:wrong:1")
    said = refusal(tiny.build("qwen3_moe", tmp_path), env=env, **options)
    assert re.search("on a plain path.*gathering the experts' results: row", said), said


def test_every_feature_can_be_switched_off_by_hand_and_the_tokens_stay_right(
    launch, llama, reference
):
    server = launch.serve(llama, env=EMULATED, disable_gpu_features="all", **TWO_RANKS)
    assert disabled(server) == disabled_in_metrics(server) == dict.fromkeys(FEATURES, "flag")
    assert "warning" not in server.log
    assert greedy_logprob_gap(server, reference) < 0.02


def test_the_list_is_read_as_people_type_it_and_a_cpu_ignores_it(launch, llama):
    words = ["--disable-gpu-features", " Split_Attention, cublaslt,", "nccl-all-reduce"]
    server = launch.serve(llama, env=EMULATED, words=words, enforce_eager=True, **SMALL)
    assert set(disabled(server)) == set(FEATURES[:6]) - {"small-batch-gemm"}
    assert disabled(launch.serve(llama, words=words, device="cpu")) == {}
    said = refusal(llama, disable_gpu_features="graphs,grafs")
    assert f"no GPU feature `grafs`; choose from {', '.join(FEATURES)}" in said


def test_only_cublaslt_changes_the_bits_when_deterministic(launch, llama):
    options = {"env": EMULATED, "deterministic": True} | TWO_RANKS
    fast = launch.serve(llama, **options)
    plain = launch.serve(llama, disable_gpu_features=",".join(FEATURES[1:]), **options)
    assert run_together(plain) == run_alone(fast)
    assert plain.status().groups[0].numerics_id == fast.status().groups[0].numerics_id


def test_at_any_size_a_rank_whose_cublaslt_fails_the_bit_test_keeps_the_same_bits(launch, llama):
    options = {"deterministic": "any-size"} | TWO_RANKS
    sound = launch.serve(llama, env=EMULATED, **options)
    # Only rank 0 has a layer's matrix for which the emulator offers the tiled kernel's bits.
    faulty = launch.serve(llama, env=planted("gemm-order:wrong:0"), **options)
    assert run_alone(faulty) == run_alone(sound)
    assert faulty.status().groups[0].numerics_id == sound.status().groups[0].numerics_id


def test_deterministic_falls_back_on_the_tiled_product_when_cublaslt_fails_its_bit_test(
    launch, llama, reference, tmp_path
):
    options = {"deterministic": True, "cache_store": tmp_path} | TWO_RANKS
    sound = launch.serve(llama, env=EMULATED, **options)
    run_alone(sound)
    sound_id = sound.status().groups[0].numerics_id
    assert sound.stop() == 0

    server = launch.serve(llama, env=planted("gemm-order:wrong:1"), **options)
    group = server.status().groups[0]
    (entry,) = group.disabled_gpu_features
    assert (entry.name, "no algorithm passes the bit test" in entry.reason) == ("cublaslt", True)
    expected = run_alone(server)
    # The other server's blocks have other bits.
    assert (group.numerics_id != sound_id, server.status().store_hit_tokens) == (True, 0)
    assert run_together(server, cache_salt="cold") == expected
    assert greedy_logprob_gap(server, reference) < 0.02
    assert server.stop() == 0

    # Both ranks filed their blocks under the new id, though only one found the fault.
    options |= {"disable_gpu_features": "cublaslt", "max_num_batched_tokens": 37}
    told = launch.serve(llama, env=EMULATED, **options)
    assert run_together(told) == expected
    assert told.status().store_hit_tokens == 128
