"""Writes Llamas and LoRA adapters of any size quickly, for checks and timings of real files."""

import json
import math
import random
import struct
from pathlib import Path
from typing import Any

from gpu_check import models

# The bytes of each type. A bfloat16 is the upper half of a float32.
SIZES = {"F32": 4, "BF16": 2}


def write_tensors(path: Path, shapes: dict[str, list[int]], dtype: str, seed: int) -> None:
    """Writes a safetensors file that repeats one run of small values."""
    header = {}
    size, end = SIZES[dtype], 0
    for name, shape in shapes.items():
        begin, end = end, end + size * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    values = random.Random(seed)
    block = 256 * b"".join(struct.pack("<f", values.gauss(0, 0.02))[-size:] for _ in range(32749))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for at in range(0, end, len(block)):
            file.write(block[: end - at])


def write_model(folder: Path, config: dict[str, Any], seed: int) -> Path:
    """Writes a whole checkpoint, and returns `folder`."""
    models.write_folder(folder, config)
    write_tensors(folder / "model.safetensors", models.tensor_shapes(config), "BF16", seed)
    return folder


def write_adapter(
    folder: Path, config: dict[str, Any], rank: int, dtype: str, seed: int, scale: float = 1
) -> Path:
    """Writes an adapter of all seven matrices of each layer, and returns `folder`."""
    shapes = {}
    for name, shape in models.tensor_shapes(config).items():
        if name.endswith("_proj"):
            shapes[f"base_model.model.{name}.lora_A"] = [rank, shape[1]]
            shapes[f"base_model.model.{name}.lora_B"] = [shape[0], rank]
    targets = sorted({name.split(".")[-2] for name in shapes})
    settings = {
        "peft_type": "LORA",
        "r": rank,
        "lora_alpha": rank * scale,
        "target_modules": targets,
    }
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    write_tensors(folder / "adapter_model.safetensors", shapes, dtype, seed)
    return folder
