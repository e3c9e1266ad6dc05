"""The stages that check the libraries' kernels, and time each fast path beside its plain path."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gpu_check import kernels, models, quantized, speed
from gpu_check.bundled_server import BundledServer
from gpu_check.checkpoint import Checkpoint, Scored
from gpu_check.host import Host
from gpu_check.report import Skip, Stage, require
from gpu_check.serving import Checks

# The limit on the mean logprob error against the CPU, if activations are rounded to FP8.
FP8_LIMIT = 0.15
# The timed models have this many layers, so that their servers start quickly.
TIMED_LAYERS = 8
BLOCK_FP8 = quantized.FORMATS["block FP8"].config
FP8_CACHE = quantized.FORMATS["FP8 cache"].flags


class Case(NamedTuple):
    """A feature, and a model and flags with which a server takes it."""

    feature: str
    name: str
    config: dict[str, Any]
    flags: dict[str, object]

    @property
    def check(self) -> str:
        return f"{self.feature}, {self.name}"


def library_cases(
    dense: dict[str, Any], experts: dict[str, Any], latent: dict[str, Any]
) -> list[Case]:
    """Returns a case for each kernel of a library, given a model of each kind."""
    wide_heads = dense | {"head_dim": 256, "num_attention_heads": dense["num_key_value_heads"]}
    return [
        Case("flashinfer-prefill", "heads of 128", dense, {}),
        Case("flashinfer-prefill", "heads of 256", wide_heads, {}),
        Case("flashinfer-prefill", "FP8 cache", dense, FP8_CACHE),
        Case("flashinfer-mla", "DeepSeek-V3", latent, {}),
        Case("cublaslt-fp8", "row scales", dense, {"quantization": "fp8"}),
        Case("cublaslt-fp8", "block scales", dense | BLOCK_FP8, {}),
        Case("cutlass-experts", "bfloat16", experts, {}),
        Case("cutlass-experts", "block FP8", experts | BLOCK_FP8, {}),
    ]


def models_of(host: Host, layers: int) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Returns a dense model, one with experts, and one with latent attention."""
    if host.on_real_gpu:
        cut = {"num_hidden_layers": layers, "vocab_size": 32003}
        return (
            models.LLAMA_8B | cut,
            models.QWEN_30B | cut,
            models.latent(models.LLAMA_8B | cut, 16),
        )
    dense = models.TINY_FOR_LIBRARIES
    experts = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2}
    return dense, dense | experts | {"moe_intermediate_size": 128}, models.latent(dense, 2)


def require_hopper(host: Host) -> None:
    """Raises Skip unless the GPU has the libraries' kernels. An emulated one is given them."""
    host.env["SHARDWELL_EMULATOR_HOPPER"] = "1"
    if host.device != "cuda" or not any("sm_90" in gpu for gpu in host.gpus[:1]):
        raise Skip("it needs a Hopper GPU")


def require_chosen(server: BundledServer, feature: str) -> None:
    """Raises Failure unless the server's largest step took the feature."""
    chosen = re.findall(r"the largest step uses (\S+)", server.log)
    require(chosen and feature in chosen[0].split(","), f"the server does not use {feature}")


def compare_logprobs(stage: Stage, host: Host, case: Case) -> str:
    """Compares the logprobs of a prompt, and of the tokens decoded after it, with the CPU's."""
    checkpoint = Checkpoint(host, case.config, case.flags)
    if "quantization_config" in case.config or "quantization" in case.flags:
        checkpoint.cpu_limit = FP8_LIMIT
    checks = Checks(stage, host, checkpoint=checkpoint)
    prompt = checks.prompt[:600]
    with checks.serve(1) as server:
        require_chosen(server, case.feature)
        fields = {"max_tokens": checks.new_tokens, "temperature": 0, "logprobs": 0, "echo": True}
        choice = server.complete(prompt, **fields)["choices"][0]
        server.require_features()
    tokens = prompt + choice["token_ids"][-checks.new_tokens :]
    return checkpoint.verify([Scored(tokens, choice["logprobs"]["token_logprobs"][1:])])


def correctness(stage: Stage, host: Host) -> None:
    """Runs the stage `candidates`."""
    with stage.attempt("the libraries' kernels"):
        require_hopper(host)
        words: list[object] = [host.bin / "cuda_test", "--gtest_filter=Hopper*"]
        kernels.run_tests(stage, host, "the libraries' kernels", words, 120)
        for case in library_cases(*models_of(host, layers=2)):
            with stage.attempt(f"{case.check}: logprobs"):
                stage.record(f"{case.check}: logprobs", compare_logprobs(stage, host, case))


def time_case(
    stage: Stage, host: Host, case: Case, measure: Callable[[BundledServer], dict[str, float]]
) -> None:
    """Records the milliseconds that `measure` returns, with and without the case's feature."""
    folder = models.write_folder(host.scratch / "model", case.config)
    with stage.attempt(case.check):
        times = []
        for disabled in (None, case.feature):
            flags = case.flags | {"disable_gpu_features": disabled}
            with BundledServer(host, folder, 0, load_format="dummy", **flags) as server:
                times.append(measure(server))
                server.require_features()
        on, off = times
        results = (f"{name} {on[name]:.2f} ms, without it {off[name]:.2f}" for name in on)
        stage.record(case.check, "; ".join(results))


def timings(stage: Stage, host: Host) -> None:
    """Runs the stage `candidate-speed`."""

    def prefill_and_decode(server: BundledServer) -> dict[str, float]:
        # The batch is too large for the small-batch kernels, and its contexts are long.
        report = speed.bench(host, server, speed.Load(32, 2048, 64, 32))
        return {"prefill": speed.prefill(host, server), "decode": report["tpot_ms"]["median"]}

    def one_stream(server: BundledServer) -> dict[str, float]:
        report = speed.bench(host, server, speed.Load(1, 8192, 128, 3))
        return {"prefill": report["ttft_ms"]["median"], "decode": report["tpot_ms"]["median"]}

    dense, experts, latent = models_of(host, TIMED_LAYERS)
    with stage.attempt("the libraries' kernels"):
        require_hopper(host)
        for case in library_cases(dense, experts, latent):
            time_case(stage, host, case, prefill_and_decode)
    for feature in ("cublaslt", "small-batch-gemm", "split-attention", "fused-mlp"):
        time_case(stage, host, Case(feature, "dense", dense, {}), one_stream)
    time_case(stage, host, Case("fused-mlp", "experts", experts, {}), one_stream)


def collective_timings(stage: Stage, host: Host) -> None:
    """Runs the stage `collective-speed`, on as many GPUs as there are, up to eight."""

    def decode(server: BundledServer) -> dict[str, float]:
        return {f"{n} streams": speed.decode(host, server, n)[0] for n in (1, 256)}

    with stage.attempt("the ranks' fast paths"):
        ranks = min(len(host.gpus), 8) if host.on_real_gpu else 2
        if ranks < 2:
            raise Skip("it needs several GPUs")
        for feature in ("nccl-all-reduce", "nccl-symmetric", "sharded-sampling"):
            flags: dict[str, object] = {"tensor_parallel_size": ranks}
            case = Case(feature, f"TP={ranks}", speed.config_of(host), flags)
            time_case(stage, host, case, decode)
