"""Writes tests/data/ from transformers. It needs PyTorch; the tests do not.

pip install torch transformers
PYTHONPATH=tests python tests/oracle/make_expected.py [tiny] [sampling] [real]
"""

import hashlib
import json
import struct
import sys
import tempfile
from pathlib import Path

import texts
import tiny
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ABSENT = "(absent)"

SHAPE = {
    "vocab_size": tiny.VOCAB,
    "hidden_size": 72,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-3,
    "eos_token_id": 2,
}
HEADS_14_2 = {"hidden_size": 56, "num_attention_heads": 14, "num_key_value_heads": 2}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 512}
WINDOW = {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}


def old_rope(theta, **scaling):
    return {"rope_parameters": ABSENT, "rope_theta": theta, "rope_scaling": scaling or None}


# `config` goes to transformers. `edits` then change the saved config.json into a form that other
# versions write, and transformers loads the result.
VARIANTS = {
    "llama": {},
    "llama_biases_tied": {
        "config": HEADS_14_2
        | {"head_dim": 16, "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}
    },
    "llama_defaults_absent": {
        "config": {"num_key_value_heads": 9},
        "edits": old_rope(5000.0)
        | dict.fromkeys(["tie_word_embeddings", "num_key_value_heads", "rms_norm_eps"], ABSENT)
        | {"head_dim": None},
    },
    "llama_tied_with_head": {"edits": {"tie_word_embeddings": True}},
    "llama_tied_head_only": {
        "edits": {"tie_word_embeddings": True},
        "drop": "model.embed_tokens.weight",
    },
    "llama_sharded_bf16": {"dtype": torch.bfloat16, "shard": "30KB"},
    "llama_f16": {"dtype": torch.float16},
    "llama3_rope_parameters": {
        "config": {
            "head_dim": 32,
            "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3},
        },
        "length": 1100,
    },
    "llama3_rope_scaling_rope_type": {
        "config": {"head_dim": 32},
        "edits": old_rope(5e5, rope_type="llama3", **LLAMA3),
        "length": 1100,
    },
    "llama_rope_scaling_type_linear": {"edits": old_rope(1e4, type="linear", factor=2.0)},
    "mistral_window": {"family": "mistral", "config": {"sliding_window": 37}},
    "mistral": {"family": "mistral", "config": {"sliding_window": None, "head_dim": 12}},
    "qwen2_tied": {"family": "qwen2", "config": HEADS_14_2 | {"tie_word_embeddings": True}},
    "qwen2_window_layers": {"family": "qwen2", "config": WINDOW, "edits": {"layer_types": ABSENT}},
    "qwen2_rope_scaling_type_yarn": {
        "family": "qwen2",
        "config": {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2},
        "edits": old_rope(1e6, type="yarn", **YARN) | {"max_position_embeddings": 512},
        "length": 1100,
    },
    "qwen3": {"family": "qwen3", "config": HEADS_14_2 | {"head_dim": 32}},
    "qwen3_yarn_layer_types": {
        "family": "qwen3",
        "config": WINDOW
        | {
            "head_dim": 16,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, **YARN}
            | {"beta_fast": 16.0, "attention_factor": 1.05, "truncate": False},
        },
    },
}


def load(source):
    return hf.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager"
    )


def score(model, ids, digits):
    logprobs = model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)
    chosen = logprobs.gather(1, torch.tensor(ids[1:])[:, None])[:, 0]
    return [round(x, digits) for x in chosen.tolist()], logprobs.argmax(-1).tolist()


def save_variant(variant, folder):
    config = hf.AutoConfig.for_model(
        variant.get("family", "llama"), **(SHAPE | variant.get("config", {}))
    )
    model = hf.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        parameter.copy_(torch.from_numpy(tiny.weight(name, tuple(parameter.shape))))
    model.to(variant.get("dtype", torch.float32))
    model.save_pretrained(folder, max_shard_size=variant.get("shard", "1GB"))
    if "drop" in variant:
        tensors = load_file(folder / "model.safetensors")
        del tensors[variant["drop"]]
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edited = json.loads((folder / "config.json").read_text()) | variant.get("edits", {})
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in edited.items() if v != ABSENT})
    )


def write(name, fields):
    lines = [f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in fields.items()]
    (tiny.DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def describe(path):
    data = path.read_bytes()
    header = data[8 : 8 + struct.unpack_from("<Q", data)[0]].decode()
    return {"header": header, "sha256": hashlib.sha256(data).hexdigest()}


def make_tiny():
    for name, variant in VARIANTS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            save_variant(variant, folder)
            logprobs, _ = score(load(folder), tiny.prompt(variant.get("length", 280)), 6)
            files = sorted(folder.iterdir())
            record = {
                "json_files": {
                    f.name: json.loads(f.read_text()) for f in files if f.suffix == ".json"
                },
                "safetensors": {f.name: describe(f) for f in files if f.suffix == ".safetensors"},
                "logprobs": logprobs,
            }
            write(f"tiny/{name}", record)


def make_sampling():
    """The distribution of the first token under each filter, for the tiny `llama`."""
    ids = torch.tensor([tiny.prompt(40)])
    with tempfile.TemporaryDirectory() as temporary:
        logits = load(tiny.build("llama", Path(temporary)))(ids).logits[:, -1]
    first, second = logits[0].topk(2).indices.tolist()
    processors = {
        "logit_bias": lambda v: hf.SequenceBiasLogitsProcessor([[[k], b] for k, b in v.items()]),
        "repetition_penalty": hf.RepetitionPenaltyLogitsProcessor,
        "stop_token_ids": lambda v: hf.MinNewTokensLengthLogitsProcessor(ids.shape[1], 1, v),
        "temperature": hf.TemperatureLogitsWarper,
        "top_k": hf.TopKLogitsWarper,
        "top_p": hf.TopPLogitsWarper,
        "min_p": hf.MinPLogitsWarper,
    }
    cases = {
        "plain": {},
        "cold": {"temperature": 0.5},
        "hot": {"temperature": 2.0},
        "top_k": {"top_k": 6},
        "top_p": {"top_p": 0.6},
        "min_p": {"min_p": 0.15},
        "repetition_penalty": {"repetition_penalty": 3.0},
        "logit_bias": {"logit_bias": {first: -2.0, 7: 4.0}},
        "min_tokens": {"stop_token_ids": [first, second]},
        "all": {"logit_bias": {7: 3.0}, "repetition_penalty": 1.4, "temperature": 1.5}
        | {"top_k": 40, "top_p": 0.8, "min_p": 0.2},
    }
    out = {}
    for name, fields in cases.items():
        steps = [make(fields[key]) for key, make in processors.items() if key in fields]
        scores = hf.LogitsProcessorList(steps)(ids, logits.clone())
        probabilities = [round(p, 7) for p in scores[0].double().softmax(-1).tolist()]
        out[name] = {"fields": fields, "probabilities": probabilities}
    write("sampling", out)


def make_real():
    model = load(REAL)
    tokenizer = Tokenizer.from_file(hf_hub_download(REAL, "tokenizer.json"))
    torch.manual_seed(0)
    # The model's own samples at temperature 1: text on which the top token is often a close call.
    sampled = []
    for opening in ["The history of the bicycle", "Once upon a time", "To make good bread,"]:
        start = torch.tensor([tokenizer.encode(opening).ids])
        sampled += model.generate(
            start, do_sample=True, top_k=0, min_new_tokens=350, max_new_tokens=350
        )[0].tolist()
    sequences = {
        "long": tokenizer.encode(texts.LICENCE).ids + sampled,
        "prose": tokenizer.encode(texts.PROSE).ids,
        "code": tokenizer.encode(texts.CODE).ids,
    }
    out = {}
    for name, ids in sequences.items():
        logprobs, top = score(model, ids, 4)
        out[name] = {"ids": ids, "logprobs": logprobs, "top": top}
    write("smollm2", out)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    parts = {"tiny": make_tiny, "sampling": make_sampling, "real": make_real}
    for part in sys.argv[1:] or parts:
        parts[part]()
