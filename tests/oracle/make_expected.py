"""Writes tests/data/ from transformers. It needs PyTorch; the tests do not.

pip install torch transformers
PYTHONPATH=tests python tests/oracle/make_expected.py [PART ...]

The parts are tiny, mtp, hybrid, latent, gemma_cache, sampling and real. `tiny:NAME` writes only the
record of that tiny checkpoint.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from mtp_modules import WithMtp, latent_draft_logits, mtp_shapes
from recording import describe_folder, load, score, write
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from variants import ABSENT, SHAPE, VARIANTS

from support import texts, tiny

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_variant(variant, folder):
    config = hf.AutoConfig.for_model(
        variant.get("family", "llama"), **(SHAPE | variant.get("config", {}))
    )
    dtype = variant.get("dtype", torch.float32)
    model = variant.get("nest", hf.AutoModelForCausalLM.from_config)(config)
    if "nest" not in variant:
        model = model.to(dtype)
    model.save_pretrained(
        folder,
        max_shard_size=variant.get("shard", "1GB"),
        save_original_format=not variant.get("fused"),
    )
    # The values go by the names in the files, which for experts are not those in the model.
    for file in folder.glob("*.safetensors"):
        shapes = {k: tuple(v.shape) for k, v in load_file(file).items() if k != variant.get("drop")}
        shapes |= mtp_shapes(shapes, config) if variant.get("mtp") else {}
        tensors = {
            k: torch.from_numpy(tiny.weight(k, shape, config.model_type)).to(dtype)
            for k, shape in shapes.items()
        }
        save_file(tensors, file, {"format": "pt"})
    saved = json.loads((folder / "config.json").read_text())
    own = saved.get("text_config", saved)
    own.update(variant.get("edits", {}))
    for key in [key for key, value in own.items() if value == ABSENT]:
        del own[key]
    (folder / "config.json").write_text(json.dumps(saved))


def make_tiny(*names):
    for name in names or VARIANTS:
        variant = VARIANTS[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            save_variant(variant, folder)
            logprobs, _ = score(load(folder), tiny.prompt(variant.get("length", 280)), 6)
            write(f"tiny/{name}", describe_folder(folder) | {"logprobs": logprobs})


def make_latent():
    """Records each latent family's last draft, and what DeepSeek-V3 caches for a block's end."""
    logits = {}
    with tempfile.TemporaryDirectory() as temporary:
        for name in ["deepseek_v3", "deepseek_v32", "glm_moe_dsa", "glm5_next"]:
            folder = tiny.build(name, Path(temporary) / name)
            logits[name] = latent_draft_logits(folder, tiny.prompt(32))[-1]
        model = load(Path(temporary) / "deepseek_v3")
    layer = model(torch.tensor([tiny.prompt(128)]), use_cache=True).past_key_values.layers[-1]
    cached = {
        "last_latent": layer.keys[0, 0, -1].tolist(),
        "last_rope": layer.values[0, 0, -1].tolist(),
    }
    write("latent", {"last_draft_logits": logits} | cached)


def load_with_mtp(name):
    with tempfile.TemporaryDirectory() as temporary:
        return WithMtp(tiny.build(name, Path(temporary)))


def drafted_output(with_mtp):
    """Returns a greedy output, and how many of three drafts in each step are accepted in it."""
    model, states_of, run_mtp = with_mtp.model, with_mtp.states_of, with_mtp.run_mtp

    def choose(state):
        return max(tiny.FEW_TOKENS, key=model.lm_head(state).tolist().__getitem__)

    ids = tiny.prompt(tiny.DRAFTED_PROMPT)
    while len(ids) < tiny.DRAFTED_PROMPT + tiny.DRAFTED_OUTPUT:
        ids.append(choose(states_of(ids)[-1]))
    states, length, drafted, accepted = states_of(ids), tiny.DRAFTED_PROMPT + 1, 0, 0
    while length < len(ids):
        text, fed = ids[1:length], states[: length - 1]
        count = min(3, len(ids) - length - 1)
        drafted += count
        for _ in range(count):
            state = run_mtp(text, fed)[-1]
            if choose(state) != ids[length]:
                break
            text, fed = [*text, ids[length]], torch.cat([fed, state[None]])
            length, accepted = length + 1, accepted + 1
        length += 1
    return {"output": ids[tiny.DRAFTED_PROMPT :], "drafted": drafted, "accepted": accepted}


def make_mtp():
    """Records the tiny GLM's MTP module: its first drafts' logits, and how many are accepted."""
    glm = load_with_mtp("glm4_moe")
    write("mtp", {"logits": glm.draft_logits(tiny.prompt(20))} | drafted_output(glm))


def make_hybrid():
    """Records the same of the tiny Qwen3.5s, and some of one's state after a block."""
    names = [name for name in VARIANTS if name.startswith("qwen3_5")]
    logits = {name: load_with_mtp(name).draft_logits(tiny.prompt(20))[-1] for name in names}
    qwen = load_with_mtp("qwen3_5")
    cache = qwen.model(torch.tensor([tiny.prompt(128)]), use_cache=True).past_key_values.layers[2]
    state = {
        "last_head_state": cache.recurrent_states[0][0, -1, :2].tolist(),
        "last_conv_inputs": cache.conv_states[0][0, :, -1].tolist(),
    }
    write("hybrid", {"last_draft_logits": logits} | drafted_output(qwen) | state)


def make_gemma_cache():
    """What transformers keeps for one block in the tiny Gemma's full layers."""
    with tempfile.TemporaryDirectory() as temporary:
        model = load(tiny.build("gemma4", Path(temporary)))
    full = model(torch.tensor([tiny.prompt(128)]), use_cache=True).past_key_values.layers[1::2]
    size = sum(layer.keys.nbytes + layer.values.nbytes for layer in full)
    write(
        "gemma4_cache",
        {"full_layer_bytes": size, "last_values": full[-1].values[0, :, -1].tolist()},
    )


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
    parts = {
        "tiny": make_tiny,
        "mtp": make_mtp,
        "hybrid": make_hybrid,
        "latent": make_latent,
        "gemma_cache": make_gemma_cache,
        "sampling": make_sampling,
        "real": make_real,
    }
    for part in sys.argv[1:] or parts:
        name, *arguments = part.split(":")
        parts[name](*arguments)
