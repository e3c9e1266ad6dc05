"""Tiny checkpoints, rebuilt byte for byte as transformers saved them.

data/tiny/NAME.json holds what oracle/make_expected.py recorded: the text files, each safetensors
file's header and SHA-256, and transformers' logprobs. The weights follow from their names.
"""

import functools
import hashlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

DATA = Path(__file__).parents[1] / "data"
VARIANTS = sorted(path.stem for path in (DATA / "tiny").iterdir())
VOCAB = 131
# When the output is held to these tokens, even a random MTP module often drafts the right one.
FEW_TOKENS = [19, 74, 114]
DRAFTED_PROMPT, DRAFTED_OUTPUT = 260, 150
# The ends of the names of the tensors that lie around 1.
SCALES = ("norm.weight", "layernorm_1.weight", "layernorm_2.weight", "layer_scalar")
SCALES += ("router.scale", "per_expert_scale", "hc_attn_scale", "hc_ffn_scale")
LATENT_FAMILIES = ("deepseek", "glm_moe_dsa", "glm5_next")


def weight(name, shape, model_type=""):
    """Returns the random values of the tensor with this name.

    Large query and key weights make attention sharp, and norm weights are far from 1. Some heads of
    a delta net decay over a few tokens, and others over a thousand.
    """
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith(SCALES):
        # Qwen3.5 adds 1 to the weights of all norms but the delta net's.
        adds_one = model_type.startswith("qwen3_5") and "linear_attn" not in name
        values = (0 if adds_one else 1) + 0.6 * values
    elif name.endswith(("self_attn.A_log", "self_attn.dt_bias")):
        values = 0.5 * values if name.endswith("A_log") else 4 * values - 4
    elif name.endswith("embed_tokens.weight") and model_type.startswith(LATENT_FAMILIES):
        # Otherwise one choice that 16 bits make differently would upset every later token.
        values *= 2
    elif name.endswith("sinks"):
        values *= 4
    elif name.endswith("A_log"):
        values = 3 * values - 4.5
    elif name.endswith("bias"):
        values *= 0.5
    else:
        # gpt-oss's YaRN makes its attention sharp enough.
        sharp = ("q_proj" in name or "k_proj" in name) and model_type != "gpt_oss"
        values *= (3.5 if sharp else 2) / np.sqrt(shape[-1])
    return values.astype(np.float32)


def llama_weights(vocab, layers, hidden, mlp, queries, keys):
    """Returns every tensor of an untied Llama.

    `queries` and `keys` are the summed widths of its query heads and of its KV heads.
    """
    layer = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    layer |= {"self_attn.q_proj": (queries, hidden), "self_attn.o_proj": (hidden, queries)}
    layer |= {f"self_attn.{name}_proj": (keys, hidden) for name in "kv"}
    layer |= {f"mlp.{name}_proj": (mlp, hidden) for name in ("gate", "up")}
    layer["mlp.down_proj"] = (hidden, mlp)
    shapes = {f"model.layers.{i}.{name}": s for i in range(layers) for name, s in layer.items()}
    shapes |= {"model.embed_tokens": (vocab, hidden), "lm_head": (vocab, hidden)}
    shapes["model.norm"] = hidden
    return {f"{name}.weight": weight(f"{name}.weight", s) for name, s in shapes.items()}


def prompt(length, seed=0):
    """Returns random token ids. With one seed, a shorter prompt is a prefix of a longer one."""
    return np.random.RandomState(seed).randint(0, VOCAB, length).tolist()


def encode(values, dtype):
    """Returns float32 values as the bytes of a safetensors type, rounded to nearest even."""
    if dtype == "BF16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").tobytes()
    return values.astype({"F32": "<f4", "F16": "<f2"}[dtype]).tobytes()


def record(name):
    """Returns what was recorded of a checkpoint in data/tiny/."""
    return json.loads((DATA / "tiny" / f"{name}.json").read_text())


def text(ids):
    """Returns the text of these ids. Each is one printable character: id 0 is "!", and so on."""
    return "".join(chr(33 + i + (i > 93) * 34) for i in ids)


def write_tokenizer(folder, ids=range(VOCAB)):
    """Writes the tokenizer that gives each id its `text`."""
    tokenizer = Tokenizer(models.BPE({text([i]): i for i in ids}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))


def rebuild(recorded, folder, values=weight):
    """Writes the files of a record into `folder`. `values` maps a name and shape to a tensor."""
    for file, content in recorded["json_files"].items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(json.dumps(content, indent=2))
    for file, saved in recorded["safetensors"].items():
        header = saved["header"].encode()
        entries = {k: v for k, v in json.loads(header).items() if k != "__metadata__"}
        data = struct.pack("<Q", len(header)) + header
        for tensor, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            data += encode(values(tensor, entry["shape"]), entry["dtype"])
        assert hashlib.sha256(data).hexdigest() == saved["sha256"]
        (folder / file).write_bytes(data)
    return folder


def build(name, folder):
    """Writes the checkpoint `name` into `folder`, and returns the folder."""
    recorded = record(name)
    model_type = recorded["json_files"]["config.json"]["model_type"]
    rebuild(recorded, folder, functools.partial(weight, model_type=model_type))
    write_tokenizer(folder)
    return folder


def build_byte_model(folder, words=(), special=(), template=None):
    """Writes a Llama's config and tokenizer, for dummy weights. Returns the tokenizer.

    It has a token for each byte, and then `<eos>`, `words` and `special`.
    """
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens(list(words))
    tokenizer.add_special_tokens(list(special))
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = record("llama")["json_files"]["config.json"]
    config |= {"vocab_size": tokenizer.get_vocab_size(), "eos_token_id": 256}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 16384}))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return tokenizer


def build_mtp_module(model, folder, draft_tokens=None, seed=""):
    """Writes a random MTP module for a dense checkpoint of one file, and returns `folder`.

    With `draft_tokens`, the module drafts only those.
    """
    config = json.loads((model / "config.json").read_text())
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    last = f"model.layers.{layers - 1}."
    stored = load_file(model / "model.safetensors").items()
    shapes = {name.removeprefix(last): t.shape for name, t in stored if name.startswith(last)}
    shapes |= {f"{name}norm.weight": hidden for name in ("e", "h", "shared_head.")}
    shapes["eh_proj.weight"] = (hidden, 2 * hidden)
    folder.mkdir()
    tensors = {
        f"model.layers.{layers}.{name}": weight(seed + name, shape)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    config |= {
        "num_nextn_predict_layers": 1,
        "draft_token_ids": draft_tokens and list(draft_tokens),
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def edit_json(path, **changes):
    """Sets keys of the JSON object in a file."""
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
