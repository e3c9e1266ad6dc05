"""Counts the bytes and arithmetic that a token takes, in a dense model or a mixture."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from bench.comparison.loads import Load
from bench.comparison.mixtures import MIXTURES, active_bytes

DENSE_FAMILIES = ("llama", "qwen2", "qwen3", "qwen3_5_text")
LLAMA_1B = {  # Llama-3.2-1B's shape.
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
}
QWEN3_5_SMALL = {  # Qwen3.5-0.8B's shape.
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "layer_types": 6 * (3 * ["linear_attention"] + ["full_attention"]),
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
}
# The models that are timed with dummy weights, by the first word of their rows' keys.
DUMMY_MODELS: dict[str, dict[str, Any]] = {"1b": LLAMA_1B, "hybrid": QWEN3_5_SMALL, **MIXTURES}


def config_of(model: str) -> dict[str, Any]:
    """Returns the config of a model's folder, or of a hub model that a server has fetched."""
    folder = Path(model)
    if not folder.is_dir():
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
        hub = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
        folder = Path(hub or f"{home}/hub", "models--" + model.replace("/", "--"))
        folder /= "snapshots/" + (folder / "refs/main").read_text().strip()
    config = json.loads((folder / "config.json").read_text())
    return dict(config.get("text_config") or config)


def delta_net_outputs(config: dict[str, Any]) -> int:
    """Returns the weights in a delta net's matrices, divided by the hidden size."""
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    heads = config["linear_num_value_heads"]
    return int(2 * keys + 3 * heads * config["linear_value_head_dim"] + 2 * heads)


@dataclass(frozen=True)
class Work:
    """The sizes of a model that decide what a token costs.

    A delta net's recurrence and its state are left out, which makes a hybrid's shares too low.
    """

    layer_parameters: int  # The weights in the matrices of all layers.
    lm_head_parameters: int
    attention_flops: int  # For each pair of a query token and a key token, over all layers.
    parameter_bytes: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Work":
        if config["model_type"] not in DENSE_FAMILIES:
            sys.exit(f"a token's work is known only for {', '.join(DENSE_FAMILIES)}; use --only")
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        width = config.get("head_dim") or hidden // heads
        attention = 2 * (heads + config.get("num_key_value_heads", heads)) * width
        layers = config["num_hidden_layers"]
        recurrent = (config.get("layer_types") or []).count("linear_attention")
        mixers = (layers - recurrent) * attention
        if recurrent:
            gates = heads * width
            mixers += (layers - recurrent) * gates + recurrent * delta_net_outputs(config)
        return cls(
            hidden * (mixers + layers * 3 * config["intermediate_size"]),
            hidden * config["vocab_size"],
            4 * (layers - recurrent) * heads * width,
            4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2,
        )

    def flops(self, load: Load) -> float:
        """Returns the mean FLOPs for each token that the load's rate counts."""
        if load.output == 1:
            return 2 * self.layer_parameters + self.attention_flops * (load.input + 1) / 2
        keys = load.input + load.output / 2
        return 2 * (self.layer_parameters + self.lm_head_parameters) + self.attention_flops * keys


@dataclass(frozen=True)
class Cost:
    """What each token that a load's rate counts needs of the machine."""

    bytes: float  # Of weights, which all the tokens of a step share.
    operations: float
    peak: str  # The name in `doctor --limits` of the fastest arithmetic for such weights.

    @classmethod
    def of(cls, config: dict[str, Any], load: Load, quantization: Optional[str] = None) -> "Cost":
        """`quantization` is None or "int4". A mixture's load must be one stream's decoding."""
        if config in MIXTURES.values():
            return cls(active_bytes(config), 0, "flops")
        work = Work.of(config)
        step_tokens = load.input if load.output == 1 else load.streams
        if quantization:
            # The layers have at least 4.25 bits for each weight, and lm_head has 8.
            weights = work.layer_parameters * 4.25 / 8 + work.lm_head_parameters
            return cls(weights / step_tokens, work.flops(load), "int8_ops")
        weights = (work.layer_parameters + work.lm_head_parameters) * work.parameter_bytes
        is_bf16 = "bfloat16" in (config.get("dtype"), config.get("torch_dtype"))
        return cls(weights / step_tokens, work.flops(load), "bf16_flops" if is_bf16 else "flops")
