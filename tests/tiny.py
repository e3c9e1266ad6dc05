"""Tiny checkpoints, rebuilt byte for byte as transformers saved them.

data/tiny/NAME.json holds what oracle/make_expected.py recorded: the text files, each safetensors
file's header and SHA-256, and transformers' logprobs. The weights follow from their names.
"""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models

DATA = Path(__file__).parent / "data"
VOCAB = 131


def weight(name, shape):
    """Large query and key weights make attention sharp, and norm weights are far from 1."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("norm.weight"):
        values = 1 + 0.6 * values
    elif name.endswith("bias"):
        values *= 0.5
    else:
        values *= (3.5 if "q_proj" in name or "k_proj" in name else 2) / np.sqrt(shape[1])
    return values.astype(np.float32)


def prompt(length, seed=0):
    return np.random.RandomState(seed).randint(0, VOCAB, length).tolist()


def encode(values, dtype):
    if dtype == "BF16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").tobytes()
    return values.astype({"F32": "<f4", "F16": "<f2"}[dtype]).tobytes()


def record(name):
    return json.loads((DATA / "tiny" / f"{name}.json").read_text())


def write_tokenizer(folder, ids=range(VOCAB)):
    """One character for each id: id 0 is "!"."""
    tokenizer = Tokenizer(models.BPE({chr(33 + i + (i > 93) * 34): i for i in ids}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))


def build(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    recorded = record(name)
    for file, content in recorded["json_files"].items():
        (folder / file).write_text(json.dumps(content, indent=2))
    for file, saved in recorded["safetensors"].items():
        header = saved["header"].encode()
        entries = {k: v for k, v in json.loads(header).items() if k != "__metadata__"}
        data = struct.pack("<Q", len(header)) + header
        for tensor, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            data += encode(weight(tensor, entry["shape"]), entry["dtype"])
        assert hashlib.sha256(data).hexdigest() == saved["sha256"]
        (folder / file).write_bytes(data)
    write_tokenizer(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
