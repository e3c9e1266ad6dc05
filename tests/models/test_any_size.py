"""Tokens and logprobs are equal, to the bit, at every tensor-parallel size.

test_models.py compares one size with transformers, and that accuracy carries over to the others.
"""

import json

import pytest

from support import texts, tiny
from support.emulated import FIELDS, slow_case
from support.harness import mtp_config, outcome, refusal, run
from support.same_tokens import ANY_SIZE, GPU, WHOLE_EXPERTS, assert_sizes_agree, results, tiny_work

FAMILIES = ["llama_biases_tied", "mistral_window", "qwen2_tied", "qwen3", "gemma3", "gemma4"]
MIXTURES = ["qwen3_moe", "glm4_moe_groups"]
INT8 = {"quantization": "int8"}


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_tiny_checkpoint(tmp_path, name):
    assert_sizes_agree(tiny.build(name, tmp_path), [2, 3, 4])


@pytest.mark.parametrize("name", FAMILIES + MIXTURES)
def test_in_int8(tmp_path, name):
    assert_sizes_agree(tiny.build(name, tmp_path), [2, 3, 4], **INT8)


@pytest.mark.parametrize("weights", [{}, INT8], ids=["float", "int8"])
@pytest.mark.parametrize("name", MIXTURES)
def test_with_whole_experts(tmp_path, name, weights):
    assert_sizes_agree(tiny.build(name, tmp_path), [2, 3, 4], WHOLE_EXPERTS, **weights)


def test_with_whole_experts_in_an_mtp_module(tmp_path):
    drafting = WHOLE_EXPERTS | {"speculative_config": mtp_config(2)}
    assert_sizes_agree(tiny.build("glm4_moe", tmp_path), [3], drafting)


def test_on_the_reference_backend(tmp_path):
    model = tiny.build("glm4_moe_groups", tmp_path)
    assert_sizes_agree(model, [3], WHOLE_EXPERTS, device="reference")


def test_over_the_network(launch, tmp_path):
    model = tiny.build("glm4_moe_groups", tmp_path)
    server = launch.coordinator(model, tensor_parallel_size=3, **WHOLE_EXPERTS)
    for _ in range(3):
        launch.worker(server, no_shared_memory=True)
    server.wait_until_ready()
    assert tiny_work(server) == results(model, 1)[0]


def test_real_model(chat_model):
    def work(server):
        fields = FIELDS | {"logprobs": 5, "prompt_logprobs": 1, "temperature": 1.0, "seed": 1}
        response = server.generate(texts.CODE, **fields)
        return outcome(response), [entry.SerializeToString() for entry in response.prompt_logprobs]

    assert_sizes_agree(chat_model, [2, 3, 4, 5], work=work)


@pytest.mark.parametrize(
    ("name", "options", "beyond_one"),
    [
        ("llama_biases_tied", {}, {}),
        slow_case("gemma4", {"dtype": "bfloat16"}, {}),
        slow_case("glm4_moe", INT8, {"speculative_config": mtp_config(2)}),
        slow_case("glm4_moe_groups", {}, WHOLE_EXPERTS),
        slow_case("qwen3_moe", INT8, WHOLE_EXPERTS | {"disable_gpu_features": "all"}),
    ],
    ids=[
        "llama",
        "gemma4",
        "int8 experts and MTP",
        "whole experts",
        "whole int8 experts, plain paths",
    ],
)
def test_on_cuda(tmp_path, name, options, beyond_one):
    assert_sizes_agree(tiny.build(name, tmp_path), [2, 3], beyond_one, **ANY_SIZE | options)


def test_on_cuda_blocks_are_exact_hits_at_other_sizes(llama, tmp_path):
    def work(server):
        response = server.generate(tiny.prompt(140), **FIELDS)
        return outcome(response), response.usage.cached_tokens, response.usage.inexact_tokens

    options = ANY_SIZE | {"cache_store": tmp_path}
    cold, *warm = (results(llama, ranks, work, **options)[0] for ranks in (2, 1, 3))
    assert cold[1:] == (0, 0) and warm == [(cold[0], 128, 0)] * 2


def test_plain_deterministic_has_other_bits_and_another_id_at_each_size(tmp_path):
    """Otherwise the tests on CUDA could not fail."""
    model = tiny.build("qwen3_moe", tmp_path)
    plain = GPU | {"deterministic": True}
    runs = [results(model, 1, **plain), results(model, 2, **plain)]
    runs.append(results(model, 2, **plain | WHOLE_EXPERTS))
    assert len({repr(work) for work, _ in runs}) == len({id for _, id in runs}) == 3


def test_a_rank_holds_only_its_own_experts(launch, tmp_path):
    model = tiny.build("qwen3_moe", tmp_path)
    config = json.loads((model / "config.json").read_text())
    experts = config.get("num_local_experts") or config["num_experts"]

    def weight_bytes(**options):
        server = launch.serve(model, tensor_parallel_size=3, **options)
        return [rank.weight_bytes for rank in server.status().groups[0].ranks]

    sliced, whole = weight_bytes(), weight_bytes(**WHOLE_EXPERTS)
    assert experts % 3 != 0
    assert sum(sliced) == sum(whole) and whole[0] > sliced[0] and whole[2] < sliced[2]


def test_more_ranks_than_whole_experts_are_refused_and_a_dense_model_is_not(tmp_path, llama):
    model = tiny.build("qwen3_moe", tmp_path)
    tiny.edit_json(model / "config.json", num_experts=3, num_local_experts=3, num_experts_per_tok=2)
    said = refusal(model, load_format="dummy", tensor_parallel_size=4, **WHOLE_EXPERTS)
    assert "3 experts, which --enable-expert-parallel keeps whole; use 1 to 3" in said
    assert results(llama, 2, **WHOLE_EXPERTS) == results(llama, 2)


def test_any_size_may_be_spelt_as_users_write_it(launch, llama, tmp_path):
    def device(*words):
        server = launch.serve(llama, words=words, **GPU | {"max_num_batched_tokens": 16})
        return server.status().groups[0].ranks[0].device

    config = tmp_path / "config.yaml"
    config.write_text("deterministic: any-size\n")
    assert device("--config", config).endswith("-deterministic-any-size")
    assert device("--deterministic", "any_size").endswith("-deterministic-any-size")
    assert device("--config", config, "--deterministic").endswith("-deterministic")
    said = run("serve", llama, "--deterministic=always")
    assert said.returncode == 2 and "can only be any-size, true or false" in said.stderr
