"""Writes tests/data/ from transformers. It needs PyTorch; the tests do not.

pip install torch transformers
PYTHONPATH=tests python tests/oracle/make_expected.py [PART ...]

The parts are tiny, mtp, hybrid, latent, gemma_cache, sampling and real. `tiny:NAME` writes only the
record of that tiny checkpoint.
"""

import functools
import hashlib
import json
import struct
import sys
import tempfile
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers.modeling_layers import MtpModel

from support import texts, tiny

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def prefer_earlier_tokens(model):
    """Makes an indexer use transformers' stable sort, since torch.topk has no rule for ties."""
    module = sys.modules[type(model).__module__]
    if hasattr(module, "select_topk_indices"):
        module.select_topk_indices = functools.partial(
            module.select_topk_indices, deterministic=True
        )


def load(source):
    # GLM-5.3-Flash has no class for text alone.
    multimodal = hf.AutoConfig.from_pretrained(source).model_type == "glm5_next"
    classes = hf.AutoModelForImageTextToText if multimodal else hf.AutoModelForCausalLM
    model, report = classes.from_pretrained(
        source,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not [key for key in report["missing_keys"] if "vision" not in key], report
    prefer_earlier_tokens(model)
    return model


def score(model, ids, digits):
    logprobs = model(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)
    chosen = logprobs.gather(1, torch.tensor(ids[1:])[:, None])[:, 0]
    return [round(x, digits) for x in chosen.tolist()], logprobs.argmax(-1).tolist()


def qwen3_5_mtp_shapes(shapes, config):
    last, hidden = f".layers.{config.num_hidden_layers - 1}.", config.hidden_size
    more = {"fc": (hidden, 2 * hidden)}
    more |= dict.fromkeys(["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"], (hidden,))
    layer = {"mtp.layers.0." + k.split(last)[1]: shape for k, shape in shapes.items() if last in k}
    return layer | {f"mtp.{name}.weight": shape for name, shape in more.items()}


def last_and_mtp_prefixes(names, config):
    root = next(name for name in names if name.endswith("layers.0.input_layernorm.weight"))
    return [f"{root.split('0')[0]}{config.num_hidden_layers + i}." for i in (-1, 0)]


def mtp_shapes(shapes, config):
    """Returns the shapes of an MTP module's tensors, which save_pretrained leaves out.

    As published, GLM's module has copies of the embedding and the output projection.
    """
    if config.model_type.startswith("qwen3_5"):
        return qwen3_5_mtp_shapes(shapes, config)
    last, own = last_and_mtp_prefixes(shapes, config)
    hidden, table = (config.hidden_size,), shapes["lm_head.weight"]
    more = {
        "enorm": hidden,
        "hnorm": hidden,
        "eh_proj": (hidden[0], 2 * hidden[0]),
        "shared_head.norm": hidden,
        "shared_head.head": table,
        "embed_tokens": table,
    }
    layer = {k.replace(last, own): shape for k, shape in shapes.items() if k.startswith(last)}
    layer = {name: shape for name, shape in layer.items() if ".hc_" not in name}
    return layer | {f"{own}{name}.weight": shape for name, shape in more.items()}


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


def write(name, fields):
    lines = [f"{json.dumps(k)}:{json.dumps(v, separators=(',', ':'))}" for k, v in fields.items()]
    (tiny.DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def describe(path):
    data = path.read_bytes()
    header = data[8 : 8 + struct.unpack_from("<Q", data)[0]].decode()
    return {"header": header, "sha256": hashlib.sha256(data).hexdigest()}


def fill(file, values):
    """Rewrites each tensor of a safetensors file with `values` of its name and shape."""
    tensors = {
        name: torch.from_numpy(values(name, tuple(old.shape))).to(old.dtype)
        for name, old in load_file(file).items()
    }
    save_file(tensors, file, {"format": "pt"})


def describe_folder(folder):
    """Returns the record from which tiny.rebuild writes a folder again."""
    files = {str(file.relative_to(folder)): file for file in sorted(folder.rglob("*"))}
    return {
        "json_files": {
            name: json.loads(f.read_text()) for name, f in files.items() if f.suffix == ".json"
        },
        "safetensors": {
            name: describe(f) for name, f in files.items() if f.suffix == ".safetensors"
        },
    }


def make_tiny(*names):
    for name in names or VARIANTS:
        variant = VARIANTS[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            save_variant(variant, folder)
            logprobs, _ = score(load(folder), tiny.prompt(variant.get("length", 280)), 6)
            write(f"tiny/{name}", describe_folder(folder) | {"logprobs": logprobs})


class WithMtp:
    """A tiny GLM or Qwen3.5, and its MTP module."""

    def __init__(self, folder):
        self.model = load(folder)
        config = self.model.config
        if config.model_type.startswith("qwen3_5"):
            config.num_mtp_layers, config.mtp_layer_types = 1, ["full_attention"]
        else:
            self.model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.3.*"]
        self._mtp = MtpModel.from_pretrained(self.model)

    def states_of(self, ids):
        return self.model.model(torch.tensor([ids])).last_hidden_state[0]

    def run_mtp(self, ids, states):
        positions, tokens = torch.arange(1, len(ids) + 1)[None], torch.tensor([ids])
        return self._mtp.forward_layer(0, states[None], positions, None, input_ids=tokens)[0]

    def draft_logits(self, ids):
        """Returns the logits of the first draft that would follow each token but the first."""
        logits = self.model.lm_head(self.run_mtp(ids[1:], self.states_of(ids)[:-1]))
        return [[round(x, 5) for x in row] for row in logits.tolist()]


def latent_draft_logits(folder, ids):
    """Does what WithMtp.draft_logits does, for a model with latent attention.

    transformers' MtpModel does not run all of those families. So this loads the model a second
    time, with the module's layer and norm in place of the last ones, and feeds that layer the
    module's input. As in vLLM, GLM-5.3-Flash's module has a plain residual.
    """
    model, tensors = load(folder), load_file(folder / "model.safetensors")
    config = model.config.get_text_config()
    last, own = last_and_mtp_prefixes(tensors, config)
    module = {k.removeprefix(own): v for k, v in tensors.items() if k.startswith(own)}
    tensors |= {last + name: tensor for name, tensor in module.items() if last + name in tensors}
    tensors[last.split("layers")[0] + "norm.weight"] = module["shared_head.norm.weight"]
    with tempfile.TemporaryDirectory() as temporary:
        (Path(temporary) / "config.json").write_text((folder / "config.json").read_text())
        save_file({k: v.clone() for k, v in tensors.items()}, f"{temporary}/model.safetensors")
        drafter = load(temporary)

    tokens, decoder = torch.tensor([ids]), model.get_decoder()
    halves = {"enorm": decoder.embed_tokens(tokens[:, 1:])}
    halves["hnorm"] = decoder(tokens).last_hidden_state[:, :-1]
    normed = [
        torch.rms_norm(x, x.shape[-1:], module[f"{name}.weight"], config.rms_norm_eps)
        for name, x in halves.items()
    ]
    fed, layer = (
        torch.cat(normed, -1) @ module["eh_proj.weight"].T,
        drafter.get_decoder().layers[-1],
    )
    if streams := getattr(config, "hc_mult", 0):
        fed = fed[:, :, None].expand(-1, -1, streams, -1)
        for connection in layer.attn_hc, layer.ffn_hc:
            connection.forward = lambda x: (torch.ones(streams), torch.eye(streams), x[:, :, 0])
    layer.register_forward_pre_hook(lambda _, inputs: (fed, *inputs[1:]))
    return [[round(x, 5) for x in row] for row in drafter(tokens[:, 1:]).logits[0].tolist()]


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
