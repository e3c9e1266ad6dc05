"""The stages that check and time quantised weights and the FP8 cache.

The weights are random. `--load-format dummy` makes them in the encoding that the config declares.
"""

from typing import Any, NamedTuple

from gpu_check import kernels, models, speed
from gpu_check.checkpoint import Checkpoint, Scored
from gpu_check.host import Host
from gpu_check.report import Stage, require
from gpu_check.serving import Checks, checked_config


class Format(NamedTuple):
    """What makes a model quantised: more keys of its config, or flags of its server."""

    config: dict[str, Any]
    flags: dict[str, object]


def declared(**quantization_config: object) -> Format:
    return Format({"quantization_config": quantization_config}, {})


# Between them, these use every variant of the kernels for quantised weights.
FORMATS = {
    "int8": Format({}, {"quantization": "int8"}),
    "FP8": Format({}, {"quantization": "fp8"}),
    "int4": Format({}, {"quantization": "int4"}),
    "block FP8": declared(quant_method="fp8", weight_block_size=[128, 128]),
    "AWQ": declared(**models.AWQ),
    "GPTQ, 8 bits": declared(quant_method="gptq", bits=8, group_size=64),
    "GPTQ, desc_act": declared(quant_method="gptq", bits=4, group_size=128, desc_act=True),
    "NVFP4": declared(quant_method="modelopt", quant_algo="NVFP4"),
    "FP8 cache": Format({}, {"kv_cache_dtype": "fp8"}),
}


def checks_of(stage: Stage, host: Host, name: str, family: str = "") -> Checks:
    """Returns the checks of a model in one of FORMATS.

    On a GPU, a dense model has two layers of the 8B model's widths. The CPU backend scores it.
    """
    config = (
        models.TWO_LAYERS_OF_8B if host.on_real_gpu and not family else checked_config(host, family)
    )
    own = FORMATS[name]
    checkpoint = Checkpoint(host, config | own.config, own.flags)
    checks = Checks(stage, host, family, checkpoint)
    checks.name += f"{name}, "
    return checks


def compare_prefill_and_decode(checks: Checks, ranks: int) -> str:
    """Compares logprobs with the CPU's, for batches that between them use every product kernel."""
    config, new = checks.checkpoint.config, checks.new_tokens
    length, batches = (300, (1, 12, 40)) if checks.host.on_real_gpu else (20, (1,))
    # A rank runs its largest step as it starts, which is slow in a rehearsal.
    limits = {} if checks.host.on_real_gpu else {"max_num_batched_tokens": 24, "max_num_seqs": 2}
    with checks.serve(ranks, **limits) as server:
        prompt = checks.prompt[:length]
        results = [Scored(prompt, server.score(prompt))]
        for streams in batches:
            prompts = [models.prompt(config, 9, streams + i) for i in range(streams)]
            choices = server.complete(prompts, max_tokens=new, temperature=0, logprobs=0)["choices"]
            # The CPU is slow, so it scores only the batch's last stream.
            tokens, logprobs = choices[-1]["token_ids"], choices[-1]["logprobs"]["token_logprobs"]
            require(len(tokens) == len(logprobs) == new, "the output is short")
            results.append(Scored(prompts[-1] + tokens, logprobs))
        server.require_features()
    return checks.checkpoint.verify(results)


def correctness(stage: Stage, host: Host) -> None:
    """Runs the stage `quantized`."""
    cases = [(name, "", 1) for name in FORMATS]
    # With desc_act, the ranks split every matrix by its outputs.
    cases += [("block FP8", "Qwen3-MoE", 1), ("GPTQ, desc_act", "Qwen3-MoE", 2)]
    for name, family, ranks in cases:
        checks = checks_of(stage, host, name, family)
        checks.options = {"disable_gpu_features": kernels.ROUNDING_FEATURES}
        check = f"{checks.name}TP={ranks}: logprobs"
        with stage.attempt(check):
            stage.record(check, compare_prefill_and_decode(checks, ranks))
    checks = checks_of(stage, host, "GPTQ, desc_act")
    checks.name += "FP8 cache, "
    checks.options = FORMATS["FP8 cache"].flags
    checks.same_tokens(1)


def timings(stage: Stage, host: Host) -> None:
    """Runs the stage `quantized-speed`, which times the 8B model in 16 bits and in each format."""
    baseline: list[float] = []
    # On a GPU, these reach both forms of the small-batch kernel, and both sizes of tile.
    batches = (1, 16, 32, 128) if host.on_real_gpu else (1, 32)
    for name, own in ({"bfloat16": Format({}, {})} | FORMATS).items():
        folder = models.write_folder(host.scratch / "model", speed.config_of(host) | own.config)
        check = f"8B, {name}"
        with stage.attempt(check), speed.serve(host, folder, **own.flags) as server:
            times = [speed.decode(host, server, streams)[0] for streams in batches]
            by_streams = "; ".join(f"{count}: {time:.2f}" for count, time in zip(batches, times))
            times.append(speed.prefill(host, server))
            server.require_features()
            result = f"ms a token by streams, {by_streams}; prefill {times[-1]:.0f} ms"
            if name == "bfloat16":
                baseline = times
            elif baseline:
                ratios = ", ".join(f"{time / usual:.2f}" for time, usual in zip(times, baseline))
                result += f" ({ratios} of bfloat16's)"
            stage.record(check, result)
