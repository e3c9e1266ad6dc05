"""Measures a server's logprobs against those that transformers recorded in tests/data/."""

import json
import os
import subprocess

import numpy as np
from safetensors.numpy import load_file, save_file

from support import tiny
from support.emulated import EMULATED
from support.harness import PATIENCE

# The largest logprob error that a tiny checkpoint may have in float32.
TINY_TOLERANCE = 1e-4
# With quantised weights, the CPU also rounds activations to 16 bits.
CPU_TOLERANCE = 3e-3
# What transformers gives for SmolLM2, by the name of the text.
REAL = json.loads((tiny.DATA / "smollm2.json").read_text())


def logprobs(server, ids, **fields):
    """Returns the logprobs of a prompt's tokens after the first."""
    return np.array([position.chosen.logprob for position in server.score(ids, **fields)])


def tiny_error(launch, name, folder, **options):
    """Serves `folder`, and returns its largest logprob error against the record of `name`."""
    expected = tiny.record(name)["logprobs"]
    server = launch.serve(folder, kv_cache_dtype="float32", **options)
    return np.abs(logprobs(server, tiny.prompt(len(expected) + 1)) - expected).max()


def draft_logits(device, model, ids):
    """Returns an MTP module's logits for the first draft after each token but the first."""
    words = [os.environ["SHARDWELL_DRAFT_LOGITS"], device, model, *map(str, ids)]
    printed = subprocess.check_output(words, env=os.environ | EMULATED, text=True, timeout=PATIENCE)
    return np.loadtxt(printed.splitlines())


def score_real_model(server, names):
    """Scores the named texts on a server of SmolLM2.

    Returns the share of positions that have transformers' top token, the mean logprob error, and
    the number of positions.
    """
    agree, errors = [], []
    for name in names:
        scores = server.score(REAL[name]["ids"], top=1)
        agree += [s.top[0].token_id == t for s, t in zip(scores, REAL[name]["top"], strict=True)]
        errors += [
            abs(s.chosen.logprob - x) for s, x in zip(scores, REAL[name]["logprobs"], strict=True)
        ]
    return np.mean(agree), np.mean(errors), len(agree)


def change_tensors(folder, change):
    """Rewrites a checkpoint, after `change` has edited the dictionary of its tensors."""
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
