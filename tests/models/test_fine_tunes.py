"""Checkpoints as training tools save them, and --hf-overrides."""

import json

import numpy as np
import pytest

from support import tiny
from support.accuracy import TINY_TOLERANCE, change_tensors, tiny_error
from support.harness import outcome, refusal
from support.stores import generate_once


def rename_tensors(folder, rename, **more):
    def change(tensors):
        renamed = {rename(name): tensor for name, tensor in tensors.items()}
        tensors.clear()
        tensors.update(renamed | more)

    change_tensors(folder, change)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: "module._orig_mod." + name,
        lambda name: "base_model.model." + name,
        lambda name: name.replace(".mlp", "._fsdp_wrapped_module._checkpoint_wrapped_module.mlp"),
    ],
)
def test_a_model_that_was_saved_inside_its_wrappers(launch, tmp_path, rename):
    rename_tensors(tiny.build("qwen3", tmp_path), rename)
    unread = {"limits": [0, float("inf")], "loss": float("nan"), "max": {"__float__": "Infinity"}}
    tiny.edit_json(tmp_path / "config.json", architectures=["FSDPQwen3ForCausalLM"], **unread)
    tiny.edit_json(tmp_path / "generation_config.json", **unread)
    assert tiny_error(launch, "qwen3", tmp_path) < TINY_TOLERANCE


@pytest.mark.parametrize(
    ("rename", "outer"),
    [
        (lambda name: "language_model." + name, ""),
        (lambda name: name.replace("model.", "model.language_model."), "model."),
    ],
)
def test_mistral3_is_its_text_model(launch, tmp_path, rename, outer):
    parts = ["vision_tower.ln_pre.weight", "multi_modal_projector.norm.weight"]
    vision = {outer + name: np.ones(4, np.float32) for name in parts}
    rename_tensors(tiny.build("mistral", tmp_path), rename, **vision)
    text_config = json.loads((tmp_path / "config.json").read_text())
    del text_config["architectures"], text_config["tie_word_embeddings"]
    config = {"architectures": ["Mistral3ForConditionalGeneration"], "model_type": "mistral3"}
    config |= {"text_config": text_config, "vision_config": {"model_type": "pixtral"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert tiny_error(launch, "mistral", tmp_path, tensor_parallel_size=2) < TINY_TOLERANCE


def test_an_adapter_that_was_not_merged_is_refused(tmp_path):
    adapter = {"model.layers.0.mlp.up_proj.lora_A.default.weight": np.ones(2, np.float32)}
    rename_tensors(tiny.build("llama", tmp_path), str, **adapter)
    assert "of a LoRA adapter" in refusal(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "owner/base"}')
    for file in ("model.safetensors", "config.json"):
        (tmp_path / file).rename(tmp_path / f"unused_{file}")
        message = refusal(tmp_path)
        assert "only a LoRA adapter" in message
        assert "owner/base" in message


@pytest.mark.parametrize("name", ["llama", "gemma3_published"])
def test_overrides_equal_an_edited_config_and_have_blocks_of_their_own(launch, tmp_path, name):
    folder, store = tiny.build(name, tmp_path / "model"), tmp_path / "store"
    config = json.loads((folder / "config.json").read_text())
    overrides = {"rope_theta": 777.0}
    if "text_config" in config:
        config["text_config"] |= overrides
        overrides = {"text_config": overrides}
    else:
        config["rope_parameters"]["rope_theta"] = 777.0

    plain = generate_once(launch, folder, store)
    overridden = generate_once(launch, folder, store, hf_overrides=json.dumps(overrides))
    assert overridden.usage.cached_tokens == 0
    assert outcome(overridden) != outcome(plain)
    (folder / "config.json").write_text(json.dumps(config))
    assert outcome(generate_once(launch, folder, "none")) == outcome(overridden)
    assert generate_once(launch, folder, store).usage.cached_tokens == 1024


def test_a_separate_worker_gets_the_overrides(launch, llama):
    scaling = {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 2048}
    server = launch.coordinator(llama, hf_overrides=json.dumps({"rope_scaling": scaling}))
    launch.worker(server)
    server.wait_until_ready()
    assert server.generate(tiny.prompt(2100), max_tokens=1).usage.completion_tokens == 1


def test_bad_overrides_are_reported(launch, llama, tmp_path):
    assert "--hf-overrides: not valid JSON" in refusal(llama, hf_overrides="{'a': 1}")
    assert "--hf-overrides must be a JSON object" in refusal(llama, hf_overrides="[]")
    assert "`rope_theta` must be" in refusal(llama, hf_overrides='{"rope_theta": "x"}')
    nested = tiny.build("gemma3_published", tmp_path)
    server = launch.coordinator(nested, hf_overrides='{"sliding_window": 8}')
    assert '"sliding_window" under "text_config"' in server.log
