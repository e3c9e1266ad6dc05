"""LoRA adapters for the tiny checkpoints, rebuilt byte for byte as PEFT saved them.

data/adapters/NAME.json holds what oracle/make_adapters.py recorded: the adapter's files, the name
of its base model, and PEFT's results. The weights follow from their names.
"""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from support import tiny
from support.quantized import checkpoints

WEIGHTS_FILE = "adapter_model.safetensors"
PROMPT = tiny.prompt(40)


def weight(name, shape):
    """Returns a tensor's random values. An adapter changes a matrix by about half of its size."""
    return tiny.weight(name, shape) * np.float32(0.125 if "lora_B" in name else 1)


def record(name):
    """Returns what was recorded of an adapter."""
    return json.loads((tiny.DATA / "adapters" / f"{name}.json").read_text())


def names_by_base():
    """Returns the names of the adapters that PEFT has scored, by the name of their base model."""
    names = {}
    for path in sorted((tiny.DATA / "adapters").iterdir()):
        if "logprobs" in (recorded := record(path.stem)):
            names.setdefault(recorded["base"], []).append(path.stem)
    return names


def build_base(base, folder):
    """Writes the tiny or quantised checkpoint of this name, and returns its folder."""
    return (checkpoints if base in checkpoints.CHECKPOINTS else tiny).build(base, folder)


def build(name, folder, seed=None):
    """Writes the adapter `name`, and returns its folder. Each `seed` gives it other weights."""
    tiny.rebuild(record(name), folder, weight)
    if seed is not None:
        stored = load_file(folder / WEIGHTS_FILE).items()
        save_file({k: weight(f"{seed}{k}", v.shape) for k, v in stored}, folder / WEIGHTS_FILE)
    return folder


def serving(folders):
    """Returns the words of a command line that serve adapters. `folders` are by name."""
    return ["--enable-lora", "--lora-modules", *(f"{k}={v}" for k, v in folders.items())]


def widen_mlp(folder, width):
    """Rewrites an adapter of the tiny Llama for one whose MLP has this width."""
    old = tiny.record("llama")["json_files"]["config.json"]["intermediate_size"]
    tensors = {
        name: weight(name, [width if size == old else size for size in tensor.shape])
        for name, tensor in load_file(folder / WEIGHTS_FILE).items()
    }
    save_file(tensors, folder / WEIGHTS_FILE)
