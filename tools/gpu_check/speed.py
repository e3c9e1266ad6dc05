"""The stages that time Llama-3.1-8B's shape in bfloat16, beside what the GPU and PyTorch can do.

Targets are for an H100. Each gives the figure that vLLM publishes, and then the goal.
"""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from gpu_check import models
from gpu_check.bundled_server import BundledServer
from gpu_check.host import Host
from gpu_check.random_weights import write_model
from gpu_check.report import Skip, Stage

STREAMS = (1, 8, 256)
ONE_STREAM_TARGET = "6.44 ms; 5.75 ms"
# The bytes of keys and values for one token in one layer, and the FLOPs of one layer's attention
# for one pair of a query token and a key token.
KV_BYTES = 2 * 8 * 128 * 2
ATTENTION_FLOPS = 4 * 32 * 128


class Load(NamedTuple):
    """The concurrent streams, the tokens of each request, and the number of requests."""

    streams: int
    input: int
    output: int
    requests: int


def config_of(host: Host) -> dict[str, Any]:
    return models.LLAMA_8B if host.on_real_gpu else models.TINY


def folder_of(host: Host) -> Path:
    return models.write_folder(host.scratch / "model", config_of(host))


def serve(host: Host, folder: Path, **options: object) -> BundledServer:
    """Starts a server with dummy weights, and with the default store, as users run it."""
    return BundledServer(host, folder, 0, load_format="dummy", cache_store=None, **options)


def bench(host: Host, server: BundledServer, load: Load) -> dict[str, Any]:
    """Returns the report of `shardwell bench`. A rehearsal runs a tiny load instead."""
    if not host.on_real_gpu:
        load = Load(
            min(load.streams, 3), min(load.input, 20), min(load.output, 4), min(load.requests, 3)
        )
    shape = {"max_concurrency": load.streams, "random_input_len": load.input}
    # The first round meets each batch size for the first time.
    server.run_client(
        "bench", **shape, random_output_len=min(load.output, 8), num_prompts=load.streams
    )
    return server.run_client(
        "bench", **shape, random_output_len=load.output, num_prompts=load.requests
    )


def decode(host: Host, server: BundledServer, streams: int) -> tuple[float, float]:
    """Returns the milliseconds for each token of a stream, and all streams' tokens a second."""
    report = bench(host, server, Load(streams, 128, 256, max(4, streams)))
    return report["tpot_ms"]["median"], report["output_tokens_per_second"]


def prefill(host: Host, server: BundledServer) -> float:
    """Returns the milliseconds to the first token of a prompt of 8,192 tokens."""
    return float(bench(host, server, Load(1, 8192, 1, 8))["ttft_ms"]["median"])


def attention(stage: Stage, host: Host) -> None:
    """Runs the stage `attention`, which times the attention kernels beside PyTorch's."""
    limits = {}
    with stage.attempt("the GPU's limits"):
        limits = host.oracle("limits", seconds=90)
        stage.record("copy bandwidth, read and written", f"{limits['copy'] / 1e12:.3g} TB/s")
        stage.record("matrix rate", f"{limits['matrix'] / 1e12:.3g} TFLOP/s")
    shapes = [
        (1, 1024, 1),
        (1, 20480, 1),
        (8, 20480, 1),
        (256, 1024, 1),
        (1, 2048, 2048),
        (1, 20480, 20480),
    ]
    for sequences, context, new in shapes if host.on_real_gpu else [(2, 20, 1), (1, 20, 20)]:
        check = (
            f"decode attention, {sequences} x {context}"
            if new == 1
            else f"prefill attention, {context}"
        )
        with stage.attempt(check):
            words = [host.bin / "attention_bench", host.device, sequences, context, new]
            modes: list[list[str]] = [[], ["deterministic"], ["fp8"]]
            ours, exact, fp8 = (float(host.run([*words, *mode], 40)) for mode in modes)
            work, limit, unit = (
                (KV_BYTES, "copy", "TB/s")
                if new == 1
                else (ATTENTION_FLOPS * new / 2, "matrix", "TFLOP/s")
            )
            rate = work * sequences * context / ours * 1e6
            share = f" ({rate / limits[limit]:.0%} of the {limit} rate)" if limits else ""
            result = f"{ours:.1f} us, {rate / 1e12:.3g} {unit}{share}; deterministic {exact:.1f} us"
            result += f"; FP8 cache {fp8:.1f} us"
            stage.record(check, result, "90%" if sequences * context > 100000 else "")
        with stage.attempt("  PyTorch's fastest"):
            name, theirs = host.oracle("attention", sequences, context, new, seconds=40)
            stage.record("  PyTorch's fastest", f"{theirs:.1f} us ({name})")


def long_streams(
    stage: Stage, host: Host, server: BundledServer, variant: str, targets: tuple[str, str]
) -> None:
    """Records the time to the first token, and the tokens a second, of eight long streams."""
    report = bench(host, server, Load(8, 20000, 2000, 32))
    check = f"8 streams, 20k in, 2k out{variant}"
    stage.record(f"{check}: first token", f"{report['ttft_ms']['median']:.0f} ms", targets[0])
    rate = report["output_tokens_per_second"]
    stage.record(f"{check}: output", f"{rate:.0f} tokens/s", targets[1])


def streams(stage: Stage, host: Host) -> None:
    """Runs the stage `speed`, which times decode and prefill, with and without --deterministic."""
    default_times: dict[str, float] = {}
    with stage.attempt("serving"), serve(host, folder_of(host)) as server:
        stage.record("device", server.run_client("status")["groups"][0]["ranks"][0]["device"])
        for count in STREAMS:
            check = f"decode, {count} streams"
            default_times[check], rate = decode(host, server, count)
            target = ONE_STREAM_TARGET if count == 1 else ""
            stage.record(
                check, f"{default_times[check]:.2f} ms a token, {rate:.0f} tokens/s", target
            )
        default_times["prefill"] = prefill(host, server)
        stage.record("prefill, 8192 tokens", f"{default_times['prefill']:.1f} ms")
        long_streams(stage, host, server, "", ("764 ms; 700 ms", "450; 475"))
        server.require_features()
    with (
        stage.attempt("--deterministic"),
        serve(host, folder_of(host), deterministic=True) as server,
    ):
        exact = {f"decode, {count} streams": decode(host, server, count)[0] for count in STREAMS}
        for check, time in (exact | {"prefill": prefill(host, server)}).items():
            cost = f", {time / default_times[check] - 1:+.0%}" if check in default_times else ""
            stage.record(f"--deterministic {check}", f"{time:.2f} ms{cost}", "under +15%")
        server.require_features()


def fp8_cache(stage: Stage, host: Host) -> None:
    """Runs the stage `fp8-cache-speed`, which times the long streams of `speed` with FP8 KV."""
    with stage.attempt("serving"), serve(host, folder_of(host), kv_cache_dtype="fp8") as server:
        long_streams(stage, host, server, ", FP8 cache", ("743 ms; 700 ms", "518; 560"))
        server.require_features()


def families(stage: Stage, host: Host) -> None:
    """Runs the stage `family-speed`.

    A dummy MTP module's drafts are never accepted, so its timings show only what drafting costs.
    """
    tiny = models.families(models.TINY)
    qwen = models.QWEN_30B if host.on_real_gpu else tiny["Qwen3-MoE"]
    with_mtp = config_of(host) | {"num_nextn_predict_layers": 1}

    def drafting(**fields: object) -> dict[str, object]:
        return {"speculative_config": json.dumps({"method": "mtp"} | fields)}

    cases: list[tuple[str, dict[str, Any], dict[str, object]]] = [
        ("Gemma 4, 12B", models.GEMMA_12B if host.on_real_gpu else tiny["Gemma 4"], {}),
        ("Qwen3-30B-A3B", qwen, {}),
        ("Qwen3-30B-A3B, AWQ", qwen | {"quantization_config": models.AWQ}, {}),
        ("Qwen3.5-35B-A3B", models.QWEN3_5_35B if host.on_real_gpu else tiny["Qwen3.5"], {}),
        ("8B, 2 MTP drafts", with_mtp, drafting(num_speculative_tokens=2, adaptive=False)),
        ("8B, adaptive MTP", with_mtp, drafting(adaptive=True)),
    ]
    for name, config, options in cases:
        folder = models.write_folder(host.scratch / "model", config)
        with stage.attempt(name), serve(host, folder, **options) as server:
            times = "; ".join(f"{n}: {decode(host, server, n)[0]:.2f}" for n in (1, 32))
            stage.record(
                name, f"ms a token by streams, {times}; prefill {prefill(host, server):.0f} ms"
            )
            server.require_features()


def transformers_decode(stage: Stage, host: Host) -> None:
    """Runs the stage `transformers`, which times decoding by compiled transformers."""
    for count in STREAMS if host.on_real_gpu else STREAMS[:1]:
        check = f"compiled transformers, {count} streams"
        with stage.attempt(check):
            time = host.oracle("decode", json.dumps(config_of(host)), count, seconds=220)
            stage.record(check, f"{time:.2f} ms a token, {1000 * count / time:.0f} tokens/s")


def scaling(stage: Stage, host: Host) -> None:
    """Runs the stage `scaling`, which times each tensor-parallel size that the GPUs allow."""
    with stage.attempt("tensor parallelism"):
        most = len(host.gpus) if host.on_real_gpu else 2
        if most < 2:
            raise Skip("it needs several GPUs")
        for ranks in (n for n in (1, 2, 4, 8) if n <= most):
            with (
                stage.attempt(f"TP={ranks}"),
                serve(host, folder_of(host), tensor_parallel_size=ranks) as server,
            ):
                times = "; ".join(f"{n}: {decode(host, server, n)[0]:.2f}" for n in STREAMS)
                stage.record(
                    f"TP={ranks}",
                    f"ms a token by streams, {times}; prefill {prefill(host, server):.0f} ms",
                )
                server.require_features()


def any_size(stage: Stage, host: Host) -> None:
    """Runs the stage `any-size-speed`, which times --deterministic=any-size beside the default.

    It does so on one GPU, and on as many as there are, up to eight.
    """
    most = min(len(host.gpus), 8) if host.on_real_gpu else 2

    def times(ranks: int, deterministic: object) -> dict[str, float]:
        options = {"tensor_parallel_size": ranks, "deterministic": deterministic}
        with serve(host, folder_of(host), **options) as server:
            found = {f"decode, {n} streams": decode(host, server, n)[0] for n in STREAMS}
            found["prefill"] = prefill(host, server)
            server.require_features()
        return found

    for ranks in sorted({1, max(most, 1)}):
        name = f"any-size, TP={ranks}"
        with stage.attempt(name):
            default = times(ranks, None)
            for check, time in times(ranks, "any-size").items():
                cost = f"{time:.2f} ms, {time / default[check] - 1:+.0%}"
                stage.record(f"{name}: {check}", cost, "under +31%")


def startup(stage: Stage, host: Host) -> None:
    """Runs the stage `startup`, which times a start from real safetensors files."""
    check = "ready, from safetensors in the page cache"
    with stage.attempt(check):
        if host.on_real_gpu and shutil.disk_usage(host.scratch).free < 17e9:
            raise Skip(f"it needs 17 GB in {host.scratch.parent}; TMPDIR names another folder")
        folder = write_model(host.scratch / "model", config_of(host), seed=0)
        size = (folder / "model.safetensors").stat().st_size
        with BundledServer(host, folder, cache_store=host.scratch / "store") as server:
            stage.record(
                check, f"{server.seconds_to_ready:.1f} s for {size / 1e9:.1f} GB", "33 s; 10 s"
            )
            server.require_features()
