"""Quantises SmolLM2-135M-Instruct with the compressed-tensors library. It needs PyTorch.

pip install torch transformers compressed-tensors accelerate gguf
PYTHONPATH=tests python tests/oracle/make_compressed.py [FOLDER [SCHEME ...]]

With a folder, this writes a checkpoint of each scheme into it, for tools/perplexity. With none, it
writes tests/data/smollm2_compressed.json: for two schemes, the config, the SHA-256 of the weights,
and the perplexity that transformers finds in that file. For comparison, it also records the
perplexity of the model itself, and of the weights that llama.cpp's Q4_0 stands for.
"""

import hashlib
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path

import gguf
import torch
import transformers as hf
from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from huggingface_hub import hf_hub_download
from make_expected import REAL
from recording import load, score, write

from support.compressed_smollm2 import GROUP_SIZE, QUANTIZERS, TEXTS

SCHEMES = ["FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "W4A16_ASYM", "MXFP4A16", "NVFP4A16"]


def blocks_of(weight, args):
    """Returns the weights with a last axis that runs over those that share a scale."""
    rows, cols = args.block_structure or (1, args.group_size or weight.shape[1])
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % cols, 0, -len(weight) % rows))
    return padded.unfold(0, rows, rows).unfold(1, cols, cols).flatten(2)


def observe(module):
    """Sets a module's scales from its extreme weights, as llmcompressor's default observer does."""
    args, global_scale = module.quantization_scheme.weights, None
    if hasattr(module, "weight_global_scale"):
        global_scale = generate_gparam(*module.weight.aminmax())
        module.weight_global_scale.copy_(global_scale)
    low, high = blocks_of(module.weight, args).aminmax(dim=-1)
    scale, zero_point = calculate_qparams(low, high, args, global_scale)
    module.weight_scale.copy_(scale)
    module.weight_zero_point.copy_(zero_point)


def quantize(name, folder):
    scheme = quantization.preset_name_to_scheme(name, ["Linear"])
    if name.startswith("W4A16"):
        scheme.weights.group_size = GROUP_SIZE
    model = hf.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.bfloat16)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            observe(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(REAL, file), folder)


def perplexity(model):
    logprobs = [logprob for ids in TEXTS for logprob in score(model, ids, 6)[0]]
    return round(math.exp(-sum(logprobs) / len(logprobs)), 4)


def load_compressed(folder, dequantize):
    """Unless it is told to `dequantize`, transformers also rounds activations if a scheme does."""
    config = hf.CompressedTensorsConfig(dequantize=dequantize)
    return hf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=config
    )


def load_q4_0():
    """Gives each matrix the type that llama-quantize gives it in this model."""
    model = load(REAL)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else "Q4_0"]
            blocks = gguf.quantize(weight.detach().numpy(), kind)
            weight.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
    return model


def record(name):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        quantize(name, folder)
        return {
            "config": json.loads((folder / "config.json").read_text()),
            "sha256": hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest(),
            "perplexity": perplexity(load_compressed(folder, dequantize=True)),
            "with_rounded_activations": perplexity(load_compressed(folder, dequantize=False)),
        }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[1:]:
        for name in sys.argv[2:] or SCHEMES:
            quantize(name, Path(sys.argv[1], name))
    else:
        records = {name: record(name) for name in QUANTIZERS}
        records["unquantized"] = {"perplexity": perplexity(load(REAL))}
        records["Q4_0"] = {"perplexity": perplexity(load_q4_0())}
        write("smollm2_compressed", records)
