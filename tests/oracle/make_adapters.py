"""Writes tests/data/adapters/. PEFT saves each adapter, loads it again, and scores a prompt.

pip install torch transformers peft compressed-tensors gptqmodel optimum
HF_HUB_OFFLINE=1 PYTHONPATH=tests python tests/oracle/make_adapters.py [NAME ...]

Only the adapters of quantised checkpoints need the last three packages.
"""

import sys
import tempfile
from pathlib import Path

import peft
import torch
from make_quantized import dequantize, reader_of
from recording import describe_folder, fill, load, score, write

from support import adapters
from support.quantized import checkpoints

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
DENSE = ATTENTION + MLP
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
KIMI_GATES = ["b_proj", "f_a_proj", "f_b_proj", "g_a_proj", "g_b_proj"]
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]


def unrouted(*owners):
    """Names the matrices of these MLPs. Given plain names, PEFT would adapt routed experts too."""
    return [f"{owner}.{name}" for owner in owners for name in MLP]


def lora(targets=DENSE, r=8, **options):
    options = {"lora_alpha": 2 * r, "task_type": "CAUSAL_LM"} | options
    return peft.LoraConfig(r=r, target_modules=targets, **options)


# Each adapter has the name of its base model, and its PEFT config.
SCORED = {
    "llama": ("llama", lora("all-linear", r=16, lora_dropout=0.1)),
    "llama_default_targets": ("llama", lora(None, r=3)),
    "llama_rslora_bf16": ("llama", lora(r=5, use_rslora=True, lora_alpha=4)),
    "llama_patterns": (
        "llama",
        lora(
            rank_pattern={
                "k_proj": 1,
                r"layers\.1\.mlp\.up_proj": 12,
                "^model.layers.0.*o_proj": 2,
            },
            alpha_pattern={"down_proj": 5, r"0\.self_attn\.[qk]_proj": 2.5},
        ),
    ),
    "llama_one_layer": ("llama", lora(["k_proj", "up_proj"], layers_to_transform=[1])),
    "qwen2_tied": ("qwen2_tied", lora()),
    "qwen3": ("qwen3", lora(r=40, lora_alpha=40)),
    # This one adapts the vision tower too, which has modules of the same names.
    "gemma3_published": ("gemma3_published", lora()),
    "gemma4": ("gemma4", lora()),
    "gemma4_experts": ("gemma4_experts", lora(["router.proj", "q_proj", "mlp.up_proj"])),
    "gpt_oss": ("gpt_oss", lora(ATTENTION)),
    "glm4_moe": ("glm4_moe", lora(ATTENTION + unrouted("mlp", "shared_experts"))),
    "qwen3_5": ("qwen3_5", lora("all-linear")),
    # transformers loads this one without its vision tower, so its modules have other names.
    "qwen3_5_moe_published": (
        "qwen3_5_moe_published",
        lora(ATTENTION + DELTA_NET + unrouted("shared_expert") + ["shared_expert_gate"]),
    ),
    "deepseek_v3": ("deepseek_v3", lora(LATENT + unrouted("mlp", "shared_experts"))),
    "deepseek_v3_kv_b": ("deepseek_v3", lora(["kv_b_proj"])),
    "deepseek_v3_plain_queries": ("deepseek_v3_plain_queries", lora(["q_proj", "o_proj"])),
    "deepseek_v32": ("deepseek_v32", lora([*LATENT, "kv_b_proj", "wk", "wq_b", "weights_proj"])),
    "glm5_next": ("glm5_next", lora([*ATTENTION, *LATENT, "kv_b_proj", *KIMI_GATES])),
    "fp8_blocks": ("fp8_blocks", lora()),
    "ct_w4a16": ("ct_w4a16", lora()),
    "ct_nvfp4": ("ct_nvfp4", lora()),
    # This checkpoint's matrices take their inputs in another order than the adapter's do.
    "gptq_desc_act": ("gptq_desc_act", lora()),
}

# These use what the server lacks, so only their files are recorded.
ONE = {"targets": ["q_proj"], "r": 2}
UNSUPPORTED = {
    "dora": ("llama", lora(**ONE, use_dora=True)),
    "modules_to_save": ("llama", lora(**ONE, modules_to_save=["lm_head"])),
    "bias": ("qwen2_tied", lora(**ONE, bias="all")),
    "lora_bias": ("qwen2_tied", lora(**ONE, lora_bias=True)),
    "embeddings": ("llama", lora(["embed_tokens"])),
    "lm_head": ("llama", lora(["lm_head"])),
    "trainable_tokens": ("llama", lora(**ONE, trainable_token_indices=[3, 4])),
    "activated": ("llama", lora(**ONE, alora_invocation_tokens=[3, 4])),
    "layer_replication": ("llama", lora(**ONE, layer_replication=[(0, 2), (1, 2)])),
    # As it loads this one, PEFT changes the base model's weights.
    "pissa": ("llama", lora(**ONE, init_lora_weights="pissa")),
    "routed_experts": ("glm4_moe", lora()),
    "ia3": ("llama", peft.IA3Config(task_type="CAUSAL_LM")),
    "prompt_tuning": (
        "llama",
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ),
}


def build_float_base(base, temporary):
    folder = adapters.build_base(base, temporary / "base")
    if base not in checkpoints.CHECKPOINTS:
        return folder
    dequantize(folder, reader_of(base)[1], temporary / "plain")
    return temporary / "plain"


def save_adapter(model, config, folder, dtype=torch.float32):
    """Has PEFT save an adapter of `model`, and gives it the tests' weights. Returns its record."""
    model.name_or_path = "tests/base"
    peft.get_peft_model(model, config).to(dtype).save_pretrained(folder)
    fill(folder / adapters.WEIGHTS_FILE, adapters.weight)
    return describe_folder(folder)


def make(name, temporary):
    base, config = (SCORED | UNSUPPORTED)[name]
    source, folder = build_float_base(base, temporary), temporary / "adapter"
    dtype = torch.bfloat16 if name.endswith("bf16") else torch.float32
    record = {"base": base} | save_adapter(load(source), config, folder, dtype)
    if name in SCORED:
        model = peft.PeftModel.from_pretrained(load(source), folder)
        record["logprobs"] = score(model, adapters.PROMPT, 6)[0]
        logits = model(torch.tensor([adapters.PROMPT])).logits[0, -1]
        record["last_logits"] = [round(x, 6) for x in logits.tolist()]
    write(f"adapters/{name}", record)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or SCORED | UNSUPPORTED:
        with tempfile.TemporaryDirectory() as temporary:
            make(name, Path(temporary))
