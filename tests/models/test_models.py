"""Logprobs against transformers, for every family and way of writing a checkpoint."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

from support import tiny
from support.accuracy import REAL, TINY_TOLERANCE, change_tensors, score_real_model, tiny_error
from support.harness import refusal
from support.published import real_model


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_tiny_checkpoint_matches_transformers(launch, tmp_path, name):
    error = tiny_error(launch, name, tiny.build(name, tmp_path))
    print(f"largest error {error:.1e}")
    assert error < TINY_TOLERANCE


@pytest.mark.parametrize(
    "name", ["llama_biases_tied", "qwen3_yarn_layer_types", "gemma4", "glm4_moe_groups"]
)
def test_reference_backend_matches_transformers(launch, tmp_path, name):
    assert tiny_error(launch, name, tiny.build(name, tmp_path), device="reference") < TINY_TOLERANCE


@pytest.mark.parametrize(
    ("dtype", "name"), [("bfloat16", "llama_sharded_bf16"), ("float16", "llama_f16")]
)
def test_dtype_rounds_the_matrices(launch, tmp_path, dtype, name):
    # Vectors stay as stored, so these get the rounded ones that transformers had.
    tensors = load_file(tiny.build("llama", tmp_path) / "model.safetensors")
    for key, values in tensors.items():
        if values.ndim == 1 and dtype == "float16":
            tensors[key] = values.astype(np.float16)
        elif values.ndim == 1:
            bits = np.frombuffer(tiny.encode(values, "BF16"), "<u2").astype("<u4") << 16
            tensors[key] = bits.view(np.float32)
    save_file(tensors, tmp_path / "model.safetensors")
    assert tiny_error(launch, name, tmp_path, dtype=dtype) < TINY_TOLERANCE


def test_real_model_matches_transformers(launch):
    agreement, error, positions = score_real_model(
        launch.serve(real_model(), tensor_parallel_size=2), REAL
    )
    print(f"{positions} positions: top token {agreement:.2%}, mean error {error:.4f}")
    assert positions >= 2000
    assert agreement >= 0.98
    assert error < 0.02


def introduce_fault(folder, fault):
    """Reorders weights, so that the server computes just what a server with the fault would."""
    config = json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", data)[0]
    for name, entry in json.loads(data[8:start]).items():
        if "self_attn" not in name:
            continue
        bits = {"F32": "<u4", "BF16": "<u2"}[entry["dtype"]]
        offset = start + entry["data_offsets"][0]
        values = np.frombuffer(data, bits, np.prod(entry["shape"]), offset).reshape(entry["shape"])
        dim = config["hidden_size"] // heads
        if fault == "rope_pairing" and ("q_proj" in name or "k_proj" in name):
            # RoPE rotates dimension 2i together with 2i + 1.
            order = np.arange(len(values)).reshape(-1, dim // 2, 2).transpose(0, 2, 1).ravel()
            values[:] = values[order]
        elif fault == "kv_head_map":
            # Query head h reads KV head h % kv_heads.
            order = np.arange(heads * dim).reshape(-1, kv_heads, dim).transpose(1, 0, 2).ravel()
            if "q_proj" in name:
                values[:] = values[order]
            elif "o_proj" in name:
                values[:] = values[:, order]
    (folder / "model.safetensors").write_bytes(data)


@pytest.mark.parametrize("fault", ["rope_pairing", "kv_head_map"])
def test_the_tiny_checks_catch_a_fault(launch, tmp_path, fault):
    folder = tiny.build("llama", tmp_path / "tiny")
    introduce_fault(folder, fault)
    assert tiny_error(launch, "llama", folder) > 1000 * TINY_TOLERANCE


@pytest.mark.parametrize("fault", ["rope_pairing", "kv_head_map"])
def test_the_real_models_checks_catch_a_fault(launch, tmp_path, chat_server, fault):
    for file in ["config.json", "tokenizer.json", "model.safetensors"]:
        shutil.copyfile(hf_hub_download(real_model(), file), tmp_path / file)
    introduce_fault(tmp_path, fault)
    agreement, error, _ = score_real_model(launch.serve(tmp_path), ["code"])
    (tmp_path / "model.safetensors").unlink()
    assert agreement < 0.98
    assert error > 0.02
    assert score_real_model(chat_server, ["code"])[1] < 0.02


def test_gemma3_loads_under_the_tensor_names_that_transformers_has_in_memory(launch, tmp_path):
    def rename(tensors):
        for name in list(tensors):
            tensors["model." + name.replace("_model.model.", "_model.")] = tensors.pop(name)

    change_tensors(tiny.build("gemma3_published", tmp_path), rename)
    assert tiny_error(launch, "gemma3_published", tmp_path) < TINY_TOLERANCE


def test_stored_rope_frequencies_are_skipped(launch, tmp_path):
    extra = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, np.float32)}
    change_tensors(tiny.build("llama", tmp_path), lambda tensors: tensors.update(extra))
    assert tiny_error(launch, "llama", tmp_path) < TINY_TOLERANCE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("lm_head.weight"), "no tensor lm_head.weight"),
        (lambda t: t.update({"model.extra.bias": np.ones(2)}), "has tensor model.extra.bias"),
        (lambda t: t.update({"model.norm.weight": np.ones(3, np.float32)}), "has shape [3]"),
        (lambda t: t.update({"model.norm.weight": np.ones(72, np.int8)}), "is I8"),
    ],
)
def test_a_checkpoint_that_does_not_fit_its_config_is_refused(tmp_path, change, message):
    change_tensors(tiny.build("llama", tmp_path), change)
    assert message in refusal(tmp_path, tensor_parallel_size=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_text("version 1\noid sha256:0\nsize 1\n"), "git lfs pull"),
        (Path.unlink, "only safetensors weights"),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage, message):
    damage(tiny.build("llama", tmp_path) / "model.safetensors")
    assert message in refusal(tmp_path)


def test_dummy_weights_need_only_a_config_and_agree_across_sizes(launch, tmp_path, llama):
    shutil.copy(llama / "config.json", tmp_path)
    assert "no tokenizer.json" in refusal(tmp_path)
    scores = []
    for ranks in (1, 4):
        server = launch.serve(
            tmp_path, load_format="dummy", kv_cache_dtype="float32", tensor_parallel_size=ranks
        )
        scores.append([position.chosen.logprob for position in server.score(tiny.prompt(50))])
    assert np.std(scores[0]) > 0.1
    np.testing.assert_allclose(scores[0], scores[1], atol=TINY_TOLERANCE)
    status, body = server.http("/v1/completions", {"prompt": "text"})
    assert (status, body["error"]["message"]) == (
        400,
        "the model has no tokenizer.json; send token ids",
    )
