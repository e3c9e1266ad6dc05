"""LoRA adapters match PEFT, whatever the size, the batch and the device.

tests/cluster/test_adapters.py has what happens to them while a server runs.
"""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax

from support import adapters, tiny
from support.accuracy import CPU_TOLERANCE, TINY_TOLERANCE, logprobs
from support.adapters import PROMPT, WEIGHTS_FILE, serving
from support.emulated import FIELDS, NGRAM, REQUESTS, TOLERANCES, run_alone, slow_case
from support.harness import Launcher, mtp_config, outcome, refusal
from support.quantized.checkpoints import CHECKPOINTS as QUANTIZED
from support.same_tokens import ANY_SIZE, GPU, WHOLE_EXPERTS, assert_sizes_agree

BY_BASE = adapters.names_by_base()
EXACT = {"kv_cache_dtype": "float32", "max_logprobs": tiny.VOCAB, "max_num_batched_tokens": 64}


def build(base, folder):
    """Returns the folder of a base model, and the words that serve all of its adapters."""
    folders = {name: adapters.build(name, folder / name) for name in BY_BASE[base]}
    return adapters.build_base(base, folder / "base"), serving(folders)


def prompt_errors(server, name):
    return np.abs(logprobs(server, PROMPT, model=name) - adapters.record(name)["logprobs"])


def check_against_peft(server, name, tolerance):
    """Checks the prompt's logprobs, and all of the next token's. Returns the bits of an answer."""
    assert prompt_errors(server, name).max() < tolerance, name
    fields = {"max_tokens": 4, "ignore_eos": True, "logprobs": tiny.VOCAB, "prompt_logprobs": 0}
    answer = server.generate(PROMPT, model=name, **fields)
    expected = log_softmax(adapters.record(name)["last_logits"])
    top = answer.choices[0].logprobs[0].top
    assert len(top) == tiny.VOCAB
    assert max(abs(entry.logprob - expected[entry.token_id]) for entry in top) < tolerance, name
    return [part.SerializeToString() for part in (*answer.prompt_logprobs, *answer.choices)]


@pytest.mark.parametrize("base", BY_BASE)
def test_the_cpu_matches_peft_with_the_same_bits_at_sizes_1_to_4(tmp_path, base):
    model, words = build(base, tmp_path)
    tolerance = CPU_TOLERANCE if base in QUANTIZED else TINY_TOLERANCE

    def work(server):
        return [check_against_peft(server, name, tolerance) for name in BY_BASE[base]]

    assert_sizes_agree(model, [2, 3, 4], work=work, words=words, dtype="float32", **EXACT)


@pytest.mark.parametrize("base", BY_BASE)
def test_the_reference_backend_matches_peft_and_the_base_model_does_not(launch, tmp_path, base):
    model, words = build(base, tmp_path)
    server = launch.serve(model, words=words, device="reference", **EXACT)
    for name in BY_BASE[base]:
        check_against_peft(server, name, TINY_TOLERANCE)
        assert np.abs(logprobs(server, PROMPT) - adapters.record(name)["logprobs"]).max() > 0.1


def test_shared_experts_have_their_adapter_beside_whole_experts(launch, tmp_path):
    model, words = build("glm4_moe", tmp_path)
    server = launch.serve(model, words=words, tensor_parallel_size=3, **WHOLE_EXPERTS | EXACT)
    check_against_peft(server, "glm4_moe", TINY_TOLERANCE)


@pytest.mark.parametrize(
    ("base", "ranks"),
    [("llama", 2), ("gptq_desc_act", 1), ("qwen3_5", 1), ("deepseek_v3", 2)]
    + [slow_case(base, 3) for base in BY_BASE],
)
def test_emulated_gpus_match_peft_in_prefill_and_in_decoding(launch, tmp_path, base, ranks):
    model, words = build(base, tmp_path)
    options = GPU | {"max_num_batched_tokens": len(PROMPT), "tensor_parallel_size": ranks}
    dtype = "bfloat16" if base.startswith("gemma3") else "float16"
    server = launch.serve(model, words=words, dtype=dtype, **options)
    # The median leaves out a token for which 16 bits choose another expert.
    for name in BY_BASE[base]:
        assert np.median(prompt_errors(server, name)) < TOLERANCES[dtype], name
    fields = {"max_tokens": 6, "ignore_eos": True, "logprobs": 0, "model": name}
    (choice,) = server.generate(PROMPT[:1], **fields).choices
    scored = logprobs(server, PROMPT[:1] + list(choice.token_ids), model=name)
    decoded = [position.chosen.logprob for position in choice.logprobs]
    assert np.abs(scored - decoded).mean() < TOLERANCES[dtype]
    assert not server.status().groups[0].disabled_gpu_features


def run_mixed(server, names, requests=REQUESTS):
    """Sends each request for each model at once, and returns the outcomes by the model's name."""
    calls = {name: [] for name in names}
    for prompt, fields in requests:
        for name in names:
            calls[name].append(server.start(prompt, model=name, **FIELDS | fields))
    return {name: [outcome(call.result()) for call in own] for name, own in calls.items()}


@pytest.fixture(scope="module")
def alone(llama, tmp_path_factory):
    """The words that serve the Llama's adapters, and each model's outcomes on its own server."""
    folder = tmp_path_factory.mktemp("adapters")
    folders = {name: adapters.build(name, folder / name) for name in BY_BASE["llama"]}
    with Launcher() as launch:
        outcomes = {"": run_alone(launch.serve(llama))}
        for name, path in folders.items():
            outcomes[name] = run_alone(launch.serve(llama, words=serving({name: path})), model=name)
    assert len({str(own) for own in outcomes.values()}) == len(outcomes)
    return serving(folders), outcomes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_loras": 1},
        {"max_loras": 2, "tensor_parallel_size": 3, "max_num_batched_tokens": 37},
        {"max_lora_rank": 64, "threads": 2, "speculative_config": NGRAM},
        {"max_loras": 3, "kv_cache_memory_bytes": "64KiB", "max_model_len": 200},
        {"max_loras": 2, "data_parallel_size": 2},
    ],
    ids=["all_fit", "one_slot", "chunks_on_three_ranks", "drafts", "small_pool", "two_groups"],
)
def test_bits_do_not_depend_on_the_other_adapters_in_the_batch(launch, llama, alone, options):
    words, expected = alone
    server = launch.serve(llama, words=words, **options)
    assert run_mixed(server, expected) == expected
    # The prompts are cached this time.
    assert run_mixed(server, expected) == expected
    server.wait_until_idle()


@pytest.mark.parametrize("base", ["glm4_moe", "qwen3_5"])
def test_mtp_drafts_change_no_bit_of_an_adapters_answer(launch, tmp_path, base):
    model, words = build(base, tmp_path)
    plain = launch.serve(model, words=words)
    drafting = launch.serve(model, words=words, speculative_config=mtp_config(3))
    expected = {name: run_alone(plain, model=name) for name in ("", base)}
    assert run_mixed(drafting, expected) == expected
    assert drafting.status().drafted_tokens > 0


def test_emulated_gpus_give_the_same_bits_in_any_batch_and_at_any_size(launch, llama, alone):
    names, requests = ["", "llama", "llama_patterns", "llama_one_layer"], REQUESTS[2:]
    gpus = ANY_SIZE | {"max_num_batched_tokens": 40, "max_num_seqs": 8}
    adapted = gpus | {"words": [*alone[0], *ANY_SIZE["words"]]}
    one_rank = launch.serve(llama, enforce_eager=True, **adapted)
    expected = run_mixed(launch.serve(llama, **gpus), [""], requests)
    for name in names[1:]:
        expected |= run_mixed(one_rank, [name], requests)
    two_ranks = launch.serve(llama, tensor_parallel_size=2, max_loras=2, **adapted)
    assert run_mixed(two_ranks, names, requests) == expected


def test_rescored_logprobs_equal_the_sampled_ones(launch, llama, alone):
    server = launch.serve(llama, words=alone[0])
    fields = {"temperature": 1, "seed": 3, "max_tokens": 50, "ignore_eos": True, "logprobs": 0}
    (choice,) = server.generate(PROMPT, model="llama", **fields).choices
    rescored = logprobs(server, PROMPT + list(choice.token_ids), model="llama")[-50:]
    assert list(rescored) == [position.chosen.logprob for position in choice.logprobs]


def test_a_config_as_windows_saves_it(launch, llama, tmp_path):
    config = adapters.build("llama", tmp_path) / "adapter_config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    server = launch.serve(llama, words=serving({"llama": tmp_path}), **EXACT)
    check_against_peft(server, "llama", TINY_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("dora", "DoRA"),
        ("modules_to_save", "modules_to_save"),
        ("bias", "bias"),
        ("lora_bias", "lora_bias"),
        ("embeddings", "embed_tokens"),
        ("lm_head", "lm_head"),
        ("trainable_tokens", "trainable_token_indices"),
        ("activated", "alora_invocation_tokens"),
        ("layer_replication", "layer_replication"),
        ("pissa", "pissa"),
        ("routed_experts", "experts"),
        ("ia3", "IA3"),
        ("prompt_tuning", "PROMPT_TUNING"),
    ],
)
def test_what_peft_has_and_the_server_lacks_is_refused_by_name(tmp_path, name, named):
    model = adapters.build_base(adapters.record(name)["base"], tmp_path / "base")
    message = refusal(model, words=serving({"mine": adapters.build(name, tmp_path / "mine")}))
    assert named in message.replace(str(tmp_path), ""), message


def test_bad_adapters_are_refused_with_the_cause(launch, llama, tmp_path):
    server = launch.serve(llama, enable_lora=True, enable_admin_api=True)

    def refused(folder):
        body = {"lora_name": "mine", "lora_path": str(folder)}
        status, answer = server.http("/v1/load_lora_adapter", body)
        assert status in (400, 404), answer
        return answer["error"]["message"]

    def fresh(name="llama"):
        return adapters.build(name, tmp_path / "mine")

    def with_tensors(change):
        tensors = load_file(fresh() / WEIGHTS_FILE)
        change(tensors, "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight")
        save_file(tensors, tmp_path / "mine" / WEIGHTS_FILE)
        return tmp_path / "mine"

    assert "missing" in refused(tmp_path / "missing")
    assert "adapter_config.json" in refused(llama)
    assert "shape" in refused(fresh("qwen2_tied"))
    assert "up_proj" in refused(with_tensors(lambda tensors, name: tensors.pop(name)))
    assert "up_proj" in refused(with_tensors(lambda tensors, name: tensors[name].fill(np.nan)))
    weights = fresh() / WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-100])
    assert WEIGHTS_FILE in refused(weights.parent)
    weights.rename(weights.with_name("adapter_model.bin"))
    assert "adapter_model.bin" in refused(weights.parent)
    (fresh() / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"})[:-1])
    assert "adapter_config.json" in refused(weights.parent)
    assert len(server.http("/v1/models")[1]["data"]) == 1


def test_a_launch_line_that_cannot_work_says_what_to_do(llama, tmp_path):
    folder = adapters.build("llama", tmp_path)
    assert "--enable-lora --lora-modules" in refusal(folder)
    assert "--enable-lora" in refusal(llama, lora_modules=f"mine={folder}")
    assert "--max-lora-rank" in refusal(llama, words=serving({"mine": folder}), max_lora_rank=8)
