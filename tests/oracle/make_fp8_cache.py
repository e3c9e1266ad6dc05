"""Writes tests/data/fp8_cache.json: what transformers computes if its KV is rounded to FP8.

pip install torch transformers
PYTHONPATH=tests python tests/oracle/make_fp8_cache.py
"""

import tempfile
from pathlib import Path

import torch
import transformers as hf
from recording import load, write

from support import kv_scales, tiny

# The prompt fills one block of the store.
LENGTH = 130
LARGEST = torch.finfo(torch.float8_e4m3fn).max


class Fp8Cache(hf.DynamicCache):
    """Rounds the keys and values that a model's layers store, with `count` scales for each."""

    def __init__(self, model, count):
        super().__init__()
        self.count = count
        self.stored = {}
        self.key_only = set()
        for index, layer in enumerate(model.model.layers):
            if layer.self_attn.v_proj is None:
                self.derive_keys(index, layer.self_attn)

    def rounded(self, states, layer, tensor):
        """`states` has the shape [batch, heads, tokens, head size]."""
        scales = kv_scales.scale(layer, tensor, self.count) if self.count else [1.0]
        scales = torch.tensor(scales)[:, None, None]
        stored = (states / scales).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn)
        self.stored[layer, tensor] = stored[0].view(torch.uint8)
        return stored.float() * scales

    def derive_keys(self, layer, attention):
        """Makes a layer with one projection for both take its keys from its rounded values."""

        def hook(norm, inputs, _):
            values = attention.v_norm(inputs[0]).transpose(1, 2)
            return self.rounded(values, layer, "v").transpose(1, 2) * norm.weight

        attention.k_norm.register_forward_hook(hook)
        self.key_only.add(layer)

    def update(self, keys, values, layer, *args, **kwargs):
        if layer not in self.key_only:
            keys = self.rounded(keys, layer, "k")
        return super().update(keys, self.rounded(values, layer, "v"), layer, *args, **kwargs)


def record(name, count):
    with tempfile.TemporaryDirectory() as temporary:
        model = load(tiny.build(name, Path(temporary)))
    ids, cache = torch.tensor([tiny.prompt(LENGTH)]), Fp8Cache(model, count)
    logprobs = model(ids, past_key_values=cache).logits[0, :-1].double().log_softmax(-1)
    chosen = logprobs.gather(1, ids[0, 1:, None])[:, 0]
    return {
        "logprobs": [round(x, 6) for x in chosen.tolist()],
        # The bytes of each head of the block's last token, in the first layer.
        "key": cache.stored[0, "k"][:, 127].tolist(),
        "value": cache.stored[0, "v"][:, 127].tolist(),
    }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    write("fp8_cache", {name: record(*case) for name, case in kv_scales.CASES.items()})
