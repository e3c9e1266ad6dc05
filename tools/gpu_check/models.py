"""The model shapes that are checked and timed, and the files that make them checkpoints."""

import json
import random
from pathlib import Path
from typing import Any

LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
    "rms_norm_eps": 1e-5,
}


def shape(
    vocab: int, hidden: int, mlp: int, layers: int, heads: int, kv_heads: int, dim: int
) -> dict[str, Any]:
    """Returns the config of a Llama of these sizes."""
    return LLAMA | {
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": dim,
        "max_position_embeddings": 131072,
        "rope_theta": 500000.0,
    }


LLAMA_8B = shape(128256, 4096, 14336, 32, 32, 8, 128)
# Its layers' matrices at their real sizes, in a model that a CPU scores in seconds.
TWO_LAYERS_OF_8B = LLAMA_8B | {"num_hidden_layers": 2, "vocab_size": 32003}
GEMMA = {
    "model_type": "gemma4_text",
    "tie_word_embeddings": True,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}
GEMMA_12B = shape(262144, 3840, 15360, 48, 16, 8, 256) | GEMMA | {"sliding_window": 1024}
# Qwen3-MoE's defaults give it 128 experts with an intermediate size of 768, and 8 for each token.
QWEN_30B = shape(151936, 2048, 6144, 48, 32, 4, 128) | {"model_type": "qwen3_moe"}
# The defaults of this model type are the shape of Qwen3.5-35B-A3B.
QWEN3_5_35B = {"model_type": "qwen3_5_moe_text", "dtype": "bfloat16", "vocab_size": 248320}
# The `quantization_config` of an AWQ checkpoint.
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
# The shape whose logprobs are checked. Its sizes are odd, and two or three ranks split its heads
# unevenly.
CHECKED = shape(32003, 1280, 2817, 4, 10, 2, 128)
# The shape for rehearsals without a GPU.
TINY = shape(203, 80, 101, 2, 5, 1, 16)
# The smallest shape that the kernels of FlashInfer, CUTLASS and cuBLASLt's block FP8 all take.
TINY_FOR_LIBRARIES = shape(203, 128, 128, 1, 2, 1, 128)


def latent(dense: dict[str, Any], heads: int) -> dict[str, Any]:
    """Returns `dense` with DeepSeek-V3's latent attention. It has 16 heads on each of 8 ranks."""
    config = {key: value for key, value in dense.items() if key != "head_dim"}
    config |= {"model_type": "deepseek_v3", "first_k_dense_replace": dense["num_hidden_layers"]}
    config |= {"num_attention_heads": heads, "num_key_value_heads": heads}
    return config | {"q_lora_rank": min(dense["hidden_size"], 1536), "num_nextn_predict_layers": 0}


def families(small: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns a config of each other family, about as large as `small` and with an MTP module."""
    dim, mlp = small["head_dim"], small["intermediate_size"]
    common = small | {"num_nextn_predict_layers": 1}
    experts = common | {"moe_intermediate_size": mlp // 8 * 2, "num_experts_per_tok": 4}
    gemma = {key: value for key, value in common.items() if key != "rope_theta"}
    return {
        "Gemma 4": gemma
        | GEMMA
        | {
            "head_dim": 2 * dim,
            "global_head_dim": 4 * dim,
            "layer_types": ["sliding_attention", "full_attention"]
            * (small["num_hidden_layers"] // 2),
            "sliding_window": 2 * dim + 1,
        },
        "Qwen3-MoE": experts
        | {"model_type": "qwen3_moe", "num_experts": 12, "norm_topk_prob": True},
        "GLM-4.5": experts
        | {
            "model_type": "glm4_moe",
            "n_routed_experts": 12,
            "n_group": 3,
            "topk_group": 2,
            "attention_bias": True,
            "use_qk_norm": True,
        },
        "Qwen3.5": experts
        | {
            "model_type": "qwen3_5_moe_text",
            "layer_types": ["linear_attention", "full_attention"]
            * (small["num_hidden_layers"] // 2),
            "head_dim": 2 * dim,
            "linear_num_key_heads": 3,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": dim,
            "linear_value_head_dim": dim,
            "num_experts": 12,
            "shared_expert_intermediate_size": mlp // 8 * 2,
        },
    }


def cluster_families(small: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Works like `families`. With heads of 128, the latents and indexers have published widths."""
    dim, heads, layers = small["head_dim"], small["num_attention_heads"], small["num_hidden_layers"]
    others = families(small)
    latent = {key: value for key, value in others["GLM-4.5"].items() if key != "head_dim"}
    latent |= {"num_key_value_heads": heads, "attention_bias": False, "first_k_dense_replace": 1}
    latent |= {"q_lora_rank": 3 * dim, "kv_lora_rank": 4 * dim, "qk_rope_head_dim": dim // 2}
    latent |= {"qk_nope_head_dim": dim, "v_head_dim": dim}
    # Each query drops a few of the prompt's tokens, so that a near tie among them changes little.
    sparse = latent | {"index_topk": 8 * dim, "index_n_heads": 32, "index_head_dim": dim}
    return {
        "DeepSeek-V3": latent | {"model_type": "deepseek_v3"},
        "GLM-5": sparse | {"model_type": "glm_moe_dsa"},
        "GLM-5.3-Flash": sparse
        | {"model_type": "glm5_next_text", "qk_rope_head_dim": 0, "index_kpool": 4}
        | {"layer_types": ["linear_attention", "indexed_attention"] * (layers // 2)}
        | {"linear_num_heads": 6, "linear_head_dim": dim},
        "gpt-oss": small
        | {"model_type": "gpt_oss", "num_local_experts": 12, "num_nextn_predict_layers": 1}
        | {"head_dim": dim // 2, "intermediate_size": 4 * dim, "sliding_window": dim},
        "Gemma 4 with experts": others["Gemma 4"]
        | {"enable_moe_block": True, "num_experts": 12, "top_k_experts": 4}
        | {"moe_intermediate_size": latent["moe_intermediate_size"]},
    }


def write_folder(folder: Path, config: dict[str, Any]) -> Path:
    """Writes all of a model but its weights, and returns `folder`. Token i is spelt `<i>`."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    vocab = {f"<{i}>": i for i in range(config["vocab_size"])}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def tensor_shapes(config: dict[str, Any]) -> dict[str, list[int]]:
    """Returns the shape of each tensor of a Llama, by its name without ".weight"."""
    hidden, mlp, vocab = (config[f"{name}_size"] for name in ("hidden", "intermediate", "vocab"))
    queries = config["num_attention_heads"] * config["head_dim"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [kv, hidden],
        "self_attn.v_proj": [kv, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    shapes = {
        "model.embed_tokens": [vocab, hidden],
        "model.norm": [hidden],
        "lm_head": [vocab, hidden],
    }
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": size for name, size in layer.items()}
    return shapes


def prompt(config: dict[str, Any], length: int, seed: int) -> list[int]:
    """Returns random token ids."""
    return random.Random(seed).choices(range(config["vocab_size"]), k=length)
