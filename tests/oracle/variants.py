"""The configs of the tiny checkpoints, which make_expected.py has transformers save."""

import torch
import transformers as hf

from support import tiny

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


GEMMA = {
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "global_head_dim": 32,
    "num_global_key_value_heads": 2,
    "attention_k_eq_v": True,
    "layer_types": 2 * ["sliding_attention", "full_attention"],
    "sliding_window": 40,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
}
GEMMA3 = {
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "query_pre_attn_scalar": 72,
    "sliding_window": 40,
}
# The published multimodal configs omit these, and more, where they have their defaults.
GEMMA3_OMITTED = ["num_attention_heads", "num_key_value_heads", "query_pre_attn_scalar"]
GEMMA3_OMITTED += ["layer_types", "rope_parameters", "hidden_activation", "rms_norm_eps"]
EXPERTS = {"num_hidden_layers": 3, "moe_intermediate_size": 21, "num_experts_per_tok": 3}
GLM = EXPERTS | {
    "head_dim": 16,
    "n_routed_experts": 8,
    "attention_bias": True,
    "use_qk_norm": True,
    "routed_scaling_factor": 2.5,
}
# Four ranks cut the first model's value heads within a key head.
QWEN3_5 = {
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 24,
    "layer_types": 2 * ["linear_attention", "full_attention"],
    "mtp_num_hidden_layers": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "partial_rotary_factor": 0.25}
    | {"mrope_interleaved": True, "mrope_section": [2, 1, 1]},
}
QWEN3_5_PUBLISHED = QWEN3_5 | {
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "layer_types": None,
}
QWEN3_5_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 21}
QWEN3_5_EXPERTS |= {"shared_expert_intermediate_size": 26}
# CUDA takes widths of latent attention that are multiples of 8.
LATENT = EXPERTS | {"num_attention_heads": 6, "num_key_value_heads": 6, "n_routed_experts": 8}
LATENT |= {"q_lora_rank": 48, "kv_lora_rank": 40, "qk_nope_head_dim": 16, "v_head_dim": 24}
LATENT |= {"qk_rope_head_dim": 8, "first_k_dense_replace": 1, "num_nextn_predict_layers": 1}
DEEPSEEK_YARN = YARN | {
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 64,
}
DEEPSEEK_YARN |= {"factor": 32.0}
DEEPSEEK = LATENT | {"n_group": 4, "topk_group": 2}
# With so few heads, ReLU gives many tokens a score of exactly zero.
INDEXER = {"index_topk": 24, "index_n_heads": 3, "index_head_dim": 16}
GLM5_NEXT = (
    LATENT
    | INDEXER
    | {
        "num_hidden_layers": 4,
        "qk_rope_head_dim": 0,
        "index_kpool": 4,
        "layer_types": 2 * ["linear_attention", "indexed_attention"],
        "mlp_layer_types": ["dense"] + 3 * ["sparse"],
        "linear_attn_config": {"num_heads": 5, "head_dim": 24, "gate_lower_bound": -4.0},
        "swiglu_limit": 1.5,
        "pad_token_id": None,
    }
)
GPT_OSS = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "head_dim": 16}
GPT_OSS |= {"num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 40}
GPT_OSS |= {"num_local_experts": 5, "num_experts_per_tok": 2, "swiglu_limit": 1.2}
GPT_OSS |= {"max_position_embeddings": 131072}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2}
GEMMA_EXPERTS |= {"moe_intermediate_size": 21, "num_hidden_layers": 2}
GEMMA_EXPERTS |= {"layer_types": ["sliding_attention", "full_attention"]}


def old_rope(theta, **scaling):
    return {"rope_parameters": ABSENT, "rope_theta": theta, "rope_scaling": scaling or None}


def with_gemma3_vision(text_config):
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 4, "patch_size": 2, "vision_use_head": False}
    return hf.Gemma3ForConditionalGeneration(
        hf.Gemma3Config(text_config=text_config, vision_config=vision, mm_tokens_per_image=4)
    )


def with_gemma4_vision(text_config):
    vision = {"patch_size": 2, "mm_embed_dim": 4, "output_proj_dims": 4, "mm_posemb_size": 2}
    return hf.Gemma4UnifiedForConditionalGeneration(
        hf.Gemma4UnifiedConfig(text_config=text_config, vision_config=vision)
    )


def with_small_vision(text_config):
    vision = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1}
    vision |= {"patch_size": 2, "out_hidden_size": 4, "num_position_embeddings": 4}
    config = hf.AutoConfig.for_model(
        text_config.model_type.removesuffix("_text"),
        text_config=text_config.to_dict(),
        vision_config=vision,
        tie_word_embeddings=text_config.tie_word_embeddings,
    )
    return hf.AutoModelForImageTextToText.from_config(config)


# `config` goes to transformers. `edits` then change the saved config.json into a form that other
# versions write, and transformers loads the result. `nest` puts the model into a multimodal one.
# `fused` keeps the tensors as transformers has them in memory, with all experts in one.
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
    "gemma3": {
        "family": "gemma3_text",
        "config": GEMMA3
        | {
            "layer_types": ["full_attention"] + 3 * ["sliding_attention"],
            "final_logit_softcapping": 3.0,
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 3e3},
                "full_attention": {"rope_type": "linear", "rope_theta": 2e5, "factor": 4.0},
            },
        },
        "length": 450,
    },
    "gemma3_published": {
        "family": "gemma3_text",
        "config": GEMMA3 | {"final_logit_softcapping": 3.0},
        "edits": old_rope(5e5, rope_type="linear", factor=8.0)
        | {"layer_types": ABSENT, "sliding_window_pattern": 2, "rope_local_base_freq": 2e3},
        "nest": with_gemma3_vision,
    },
    "gemma3_defaults_absent": {
        "family": "gemma3_text",
        "config": GEMMA3 | {"num_hidden_layers": 6},
        "edits": dict.fromkeys(GEMMA3_OMITTED, ABSENT),
        "nest": with_gemma3_vision,
    },
    "gemma4": {"family": "gemma4_text", "config": GEMMA, "length": 450},
    "gemma4_own_values": {"family": "gemma4_text", "config": GEMMA | {"attention_k_eq_v": False}},
    "gemma4_published": {
        "family": "gemma4_unified_text",
        "config": GEMMA | {"num_global_key_value_heads": 1},
        "edits": {
            "per_layer_config": ABSENT,
            "global_head_dim": 32,
            "num_global_key_value_heads": 1,
        },
        "nest": with_gemma4_vision,
    },
    "qwen3_moe": {
        "family": "qwen3_moe",
        "config": EXPERTS | {"num_experts": 7, "norm_topk_prob": True},
    },
    "qwen3_moe_published": {
        "family": "qwen3_moe",
        "config": EXPERTS
        | {
            "num_hidden_layers": 4,
            "num_experts": 5,
            "decoder_sparse_step": 2,
            "mlp_only_layers": [3],
        },
        "edits": {"num_local_experts": ABSENT, "num_experts": 5},
    },
    "glm4_moe": {"family": "glm4_moe", "config": GLM, "mtp": True},
    "glm4_moe_groups": {
        "family": "glm4_moe",
        "config": GLM
        | {
            "n_group": 4,
            "topk_group": 2,
            "n_shared_experts": 2,
            "norm_topk_prob": False,
            "use_qk_norm": False,
        },
        "edits": old_rope(1e6) | {"partial_rotary_factor": 0.25},
    },
    "qwen3_5": {"family": "qwen3_5_text", "config": QWEN3_5, "mtp": True, "length": 700},
    "qwen3_5_published": {
        "family": "qwen3_5_text",
        "config": QWEN3_5_PUBLISHED | {"tie_word_embeddings": True, "attention_bias": True},
        "edits": {"layer_types": ABSENT},
        "dtype": torch.bfloat16,
        "nest": with_small_vision,
        "mtp": True,
    },
    "qwen3_5_moe": {
        "family": "qwen3_5_moe_text",
        "config": QWEN3_5 | QWEN3_5_EXPERTS | {"linear_conv_kernel_dim": 3},
        "mtp": True,
    },
    "qwen3_5_moe_published": {
        "family": "qwen3_5_moe_text",
        "config": QWEN3_5_PUBLISHED | QWEN3_5_EXPERTS,
        "nest": with_small_vision,
        "fused": True,
        "mtp": True,
    },
    "deepseek_v3": {
        "family": "deepseek_v3",
        "config": DEEPSEEK,
        "edits": old_rope(1e4, type="yarn", **DEEPSEEK_YARN),
        "mtp": True,
    },
    "deepseek_v3_plain_queries": {
        "family": "deepseek_v3",
        "config": DEEPSEEK
        | {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True},
        "edits": old_rope(1e4, type="yarn", **DEEPSEEK_YARN | {"mscale_all_dim": 0.7}),
    },
    "deepseek_v32": {
        "family": "deepseek_v32",
        "config": DEEPSEEK | INDEXER,
        "edits": old_rope(1e4, type="yarn", **DEEPSEEK_YARN) | {"mlp_layer_types": ABSENT},
        "mtp": True,
    },
    "glm_moe_dsa": {
        "family": "glm_moe_dsa",
        "config": LATENT | INDEXER | {"indexer_types": ["full", "shared", "full"]},
        "edits": {"indexer_types": ABSENT, "index_topk_freq": 2, "index_skip_topk_offset": 1},
        "mtp": True,
    },
    "glm5_next": {
        "family": "glm5_next_text",
        "config": GLM5_NEXT,
        "nest": with_small_vision,
        "mtp": True,
    },
    "gpt_oss": {"family": "gpt_oss", "config": GPT_OSS},
    "gemma4_experts": {"family": "gemma4_text", "config": GEMMA | GEMMA_EXPERTS},
}
