"""Tiny embedding models and rerankers, rebuilt byte for byte as their libraries saved them.

data/pooling/NAME.json holds what oracle/make_pooling.py recorded: the files, and the results of
sentence-transformers or transformers for the texts below.
"""

import json

from support import tiny

# The last text is longer than a block of the store.
INPUT_IDS = [tiny.prompt(length, seed) for seed, length in enumerate([1, 16, 37, 150])]
TEXTS = [tiny.text(ids) for ids in INPUT_IDS]
QUERY = tiny.text(tiny.prompt(20, seed=9))
# The language models whose last hidden states are recorded.
FAMILIES = ["llama", "gemma4", "qwen3_5", "qwen3_moe", "deepseek_v3", "glm5_next"]
# A language model reranks by the logits of these tokens, which stand for "no" and "yes".
LABEL_TOKENS = [40, 77]


def record(name):
    """Returns what was recorded under a name."""
    return json.loads((tiny.DATA / "pooling" / f"{name}.json").read_text())


def build(name, folder):
    """Writes the model `name`, and returns its folder."""
    recorded = record(name)
    if "changes" in recorded:
        build(recorded["changes"], folder)
    return tiny.rebuild(recorded, folder)
