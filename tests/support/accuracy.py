"""Measures a server's logprobs against those that transformers recorded in tests/data/."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from support import tiny

TINY_TOLERANCE = 1e-4
REAL = json.loads((tiny.DATA / "smollm2.json").read_text())


def real_scores(server, names):
    """The share of positions with transformers' top token, and the mean logprob error."""
    agree, errors = [], []
    for name in names:
        scores = server.score(REAL[name]["ids"], top=1)
        agree += [s.top[0].token_id == t for s, t in zip(scores, REAL[name]["top"], strict=True)]
        errors += [
            abs(s.chosen.logprob - x) for s, x in zip(scores, REAL[name]["logprobs"], strict=True)
        ]
    return np.mean(agree), np.mean(errors), len(agree)


def change_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
