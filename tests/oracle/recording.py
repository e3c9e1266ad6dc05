"""What the oracles share: running a model with transformers, and writing a record."""

import functools
import hashlib
import json
import struct
import sys

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from support import tiny


def prefer_earlier_tokens(model):
    """Makes an indexer use transformers' stable sort, since torch.topk has no rule for ties."""
    module = sys.modules[type(model).__module__]
    if hasattr(module, "select_topk_indices"):
        module.select_topk_indices = functools.partial(
            module.select_topk_indices, deterministic=True
        )


def load(source):
    # GLM-5.3-Flash has no class for text alone.
    multimodal = hf.AutoConfig.from_pretrained(source).model_type == "glm5_next"
    classes = hf.AutoModelForImageTextToText if multimodal else hf.AutoModelForCausalLM
    model, report = classes.from_pretrained(
        source,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not [key for key in report["missing_keys"] if "vision" not in key], report
    prefer_earlier_tokens(model)
    return model


def score(model, ids, digits):
    logprobs = model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)
    chosen = logprobs.gather(1, torch.tensor(ids[1:])[:, None])[:, 0]
    return [round(x, digits) for x in chosen.tolist()], logprobs.argmax(-1).tolist()


def write(name, fields):
    lines = [f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in fields.items()]
    (tiny.DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def describe(path):
    data = path.read_bytes()
    header = data[8 : 8 + struct.unpack_from("<Q", data)[0]].decode()
    return {"header": header, "sha256": hashlib.sha256(data).hexdigest()}


def fill(file, values):
    """Rewrites each tensor of a safetensors file with `values` of its name and shape."""
    tensors = {
        name: torch.from_numpy(values(name, tuple(old.shape))).to(old.dtype)
        for name, old in load_file(file).items()
    }
    save_file(tensors, file, {"format": "pt"})


def describe_folder(folder):
    """Returns the record from which tiny.rebuild writes a folder again."""
    files = {str(file.relative_to(folder)): file for file in sorted(folder.rglob("*"))}
    return {
        "json_files": {
            name: json.loads(f.read_text()) for name, f in files.items() if f.suffix == ".json"
        },
        "safetensors": {
            name: describe(f) for name, f in files.items() if f.suffix == ".safetensors"
        },
    }
