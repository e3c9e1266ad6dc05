"""Writes tests/data/quantized/. Outside libraries dequantise each checkpoint for transformers.

pip install torch transformers compressed-tensors gptqmodel autoawq nvidia-modelopt
PYTHONPATH=tests python tests/oracle/make_quantized.py [NAME ...]

Only old versions of compressed-tensors read `weight_g_idx`. So ct_w4a16_scattered is written only
when it is named, and needs version 0.13 first in PYTHONPATH. That is why each reader below imports
its own library.

A reader takes the folder and its tensors, and returns the tensors with each `weight` dequantised.
"""

import importlib
import json
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from mtp_modules import WithMtp, latent_draft_logits
from recording import load, score, write
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from support.quantized import checkpoints, configs

CONVERTERS = "compressed_tensors.entrypoints.convert.converters"


def settings(folder, file="config.json"):
    content = json.loads((folder / file).read_text())
    return content.get("quantization_config", content)


def modules_with(tensors, suffix):
    """Returns, for each module that has a tensor of this suffix, its tensors by their suffixes."""
    names = [name.removesuffix(suffix) for name in tensors if name.endswith("." + suffix)]
    return {
        name[:-1]: {k.removeprefix(name): v for k, v in tensors.items() if k.startswith(name)}
        for name in names
    }


def read_fp8_blocks(folder, tensors):
    dequantizer = importlib.import_module(CONVERTERS).FP8BlockDequantizer.from_pretrained(
        folder, weight_block_size=settings(folder)["weight_block_size"], dtype=torch.float32
    )
    return dequantizer.validate(tensors)


def read_fp8(folder, _):
    from gptqmodel.utils.model_dequant import convert_fp8_shard

    with safe_open(folder / "model.safetensors", "pt") as file:
        return convert_fp8_shard(file, torch.float32, block_shape=None)


def read_compressed_tensors(folder, tensors):
    from compressed_tensors.compressors.nvfp4 import base as fp4

    # It would take embeddings for linear modules.
    floats = [name[:-7] for name in tensors if name.endswith("embed_tokens.weight")]
    dequantizer = importlib.import_module(CONVERTERS).CompressedTensorsDequantizer(
        folder, ignore=floats, dtype=torch.float32
    )
    # It infers the formats that its own version would write.
    for name, scheme in dequantizer.quant_config.config_groups.items():
        scheme.format = settings(folder)["config_groups"][name]["format"]
    # Its FP4 path would round the weights to bfloat16.
    unpack = partial(fp4.unpack_fp4_from_uint8, dtype=torch.float32)
    with mock.patch.object(fp4, "unpack_fp4_from_uint8", unpack):
        return dequantizer.process(tensors)


def read_scattered_groups(folder, tensors):
    from compressed_tensors import PackedQuantizationCompressor, QuantizationConfig

    (group,) = QuantizationConfig.model_validate(settings(folder)).config_groups.values()
    return tensors | {
        f"{name}.weight": PackedQuantizationCompressor().decompress_weight(parts, group.weights)
        for name, parts in modules_with(tensors, "weight_packed").items()
    }


def read_modelopt(folder, tensors):
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format

    if "quant_method" in settings(folder):
        ours = settings(folder)
        real = convert_hf_quant_config_format(settings(folder, "hf_quant_config.json"))
        # The groups' numbers depend on the order of the modules.
        groups = ours.pop("config_groups").values()
        assert all(group in groups for group in real.pop("config_groups").values())
        assert ours == real
    converter = importlib.import_module(CONVERTERS).ModelOptConverter.from_pretrained(folder)
    tensors = converter.process(tensors)
    # The converter leaves rows' scales as vectors, and names blocks' scales as `fp8` does.
    for name, parts in modules_with(tensors, "weight_scale").items():
        if parts["weight_scale"].ndim == 1:
            tensors[f"{name}.weight_scale"] = parts["weight_scale"][:, None]
    tensors = {name.removesuffix("_inv"): tensor for name, tensor in tensors.items()}
    converted = folder / "converted"
    converted.mkdir()
    config = {"quantization_config": converter.update_config(None).model_dump(mode="json")}
    (converted / "config.json").write_text(json.dumps(config))
    return read_compressed_tensors(converted, tensors)


def read_awq(folder, tensors):
    from awq.utils.packing_utils import dequantize_gemm

    if (folder / "quant_config.json").exists():
        group = settings(folder, "quant_config.json")["q_group_size"]
    else:
        group = settings(folder)["group_size"]
    return tensors | {
        f"{name}.weight": dequantize_gemm(p["qweight"], p["qzeros"], p["scales"], 4, group).T
        for name, p in modules_with(tensors, "qweight").items()
    }


def read_gptq(folder, tensors):
    """Does what GPTQModel does as it loads a model."""
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module

    config = QuantizeConfig.from_pretrained(str(folder))
    for name, parts in modules_with(tensors, "qweight").items():
        own = {
            key: config.dynamic_get(name, key, getattr(config, key))
            for key in ("bits", "group_size", "sym", "desc_act")
        }
        inputs, outputs = len(parts["g_idx"]), parts["scales"].shape[1]
        linear = TorchLinear(**own, in_features=inputs, out_features=outputs).float()
        linear.load_state_dict({key: value for key, value in parts.items() if key != "bias"})
        if config.format == "gptq":
            convert_gptq_v1_to_v2_format_module(linear, own["bits"], torch.int32)
        tensors[f"{name}.weight"] = linear.dequantize_weight().T
    return tensors


def read_mxfp4(_, tensors):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    fused = [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]
    return tensors | {
        name: convert_moe_packed_tensors(
            tensors[f"{name}_blocks"], tensors[f"{name}_scales"], dtype=torch.float32
        )
        for name in fused
    }


def reader_of(name):
    """Returns the library that reads a checkpoint, and the function that calls it."""
    describe = checkpoints.CHECKPOINTS[name].describe
    if name == "ct_w4a16_scattered":
        return "compressed_tensors", read_scattered_groups
    if name == "fp8_tensors" or describe is configs.fbgemm_fp8:
        return "gptqmodel", read_fp8
    (method,) = (method for method, group in checkpoints.BY_METHOD.items() if name in group)
    return {
        "fp8": ("compressed_tensors", read_fp8_blocks),
        "compressed-tensors": ("compressed_tensors", read_compressed_tensors),
        "modelopt": ("compressed_tensors", read_modelopt),
        "awq": ("awq", read_awq),
        "gptq": ("gptqmodel", read_gptq),
        "mxfp4": ("transformers", read_mxfp4),
    }[method]


def dequantize(folder, read, target):
    """Writes a float32 checkpoint into `target`."""
    # The libraries multiply in the type of the scales, so those are widened first.
    tensors = {
        name: tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    tensors = {
        name: tensor.contiguous()
        for name, tensor in read(folder, tensors).items()
        if re.search(r"((?<!q)weight|bias|A_log|sinks|_proj)$|\.hc_|index_kpool", name)
    }
    assert all(tensor.dtype == torch.float32 for tensor in tensors.values())
    target.mkdir()
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    (target / "config.json").write_text(json.dumps(config))


def make(name, temporary):
    folder = checkpoints.write(temporary / "quantized", *checkpoints.contents(name))
    library, read = reader_of(name)
    plain = temporary / "plain"
    dequantize(folder, read, plain)
    record = {
        "sha256": checkpoints.digest(folder),
        "read_by": f"{library} {importlib.import_module(library).__version__}",
        "logprobs": score(load(plain), checkpoints.PROMPT, 6)[0],
    }
    if name.endswith("_mtp"):
        latent = "kv_lora_rank" in settings(plain)
        drafts = partial(latent_draft_logits, plain) if latent else WithMtp(plain).draft_logits
        record["last_draft_logits"] = drafts(checkpoints.DRAFT_PROMPT)[-1]
    write(f"quantized/{name}", record)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    usual = [name for name in checkpoints.CHECKPOINTS if name != "ct_w4a16_scattered"]
    for name in sys.argv[1:] or usual:
        with tempfile.TemporaryDirectory() as temporary:
            make(name, Path(temporary))
