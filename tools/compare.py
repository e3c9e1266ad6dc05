"""Measures shardwell beside llama.cpp's server, on the same weights, threads and requests.

Every server is started once, and then they take turns, so that a machine whose speed drifts treats
them alike. The peer runs with each GGUF file, with flash attention on and off, and its best median
is the one that counts.
"""

import argparse
import contextlib
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Workload:
    name: str
    streams: int
    prompt_tokens: int
    output_tokens: int

    @property
    def counted_tokens(self) -> int:
        return self.streams * (self.output_tokens if self.output_tokens > 1 else self.prompt_tokens)


WORKLOADS = [
    Workload("Decode, one stream", 1, 4, 128),
    Workload("Decode, 16 streams", 16, 4, 128),
    Workload("Prefill, 512 tokens", 1, 512, 1),
]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def server(command: list[str], ready_path: str) -> Iterator[str]:
    """Runs `command --port PORT`, and yields its URL once it is ready."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log)
        try:
            while process.poll() is None:
                try:
                    DIRECT.open(url + ready_path).close()
                    break
                except OSError:
                    time.sleep(0.2)
            else:
                log.seek(0)
                sys.exit(f"{log.read()}\n{command[0]} did not start")
            yield url
        finally:
            process.terminate()
            process.wait()


def complete(url: str, prompt: list[int], tokens: int) -> None:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    request = urllib.request.Request(
        url + "/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with DIRECT.open(request) as response:
        usage = json.load(response)["usage"]
    if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
        sys.exit(f"{url} did other work than it was asked for: {usage}")


def measure(url: str, workload: Workload, seed: int) -> float:
    """Tokens a second, from the first request sent to the last answer. No prompt is seen twice."""
    rng = random.Random(f"{workload.name} {seed}")
    prompts = [
        rng.sample(range(300, 20000), workload.prompt_tokens) for _ in range(workload.streams)
    ]
    with ThreadPoolExecutor(workload.streams) as pool:
        start = time.perf_counter()
        list(pool.map(lambda prompt: complete(url, prompt, workload.output_tokens), prompts))
        return workload.counted_tokens / (time.perf_counter() - start)


def start_servers(args: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, str]:
    urls = {}
    for ranks in (1, 2) if args.threads % 2 == 0 else (1,):
        store = stack.enter_context(tempfile.TemporaryDirectory())
        command = [str(ROOT / "shardwell"), "serve", args.model, "--cache-store", store]
        command += ["--tensor-parallel-size", str(ranks), "--threads", str(args.threads // ranks)]
        command += ["--grpc-port", "0", "--cluster-port", "0"]
        urls[f"shardwell, TP={ranks}"] = stack.enter_context(server(command, "/ready"))
    for gguf in args.gguf:
        for flash in ("on", "off"):
            command = [args.llama_server, "--model", gguf, "--threads", str(args.threads)]
            command += ["--flash-attn", flash, "--parallel", "16", "--ctx-size", "16384"]
            name = f"llama.cpp, {Path(gguf).stem}, flash attention {flash}"
            urls[name] = stack.enter_context(server(command, "/health"))
    return urls


def report(workload: Workload, rates: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(values) for name, values in rates.items()}
    best_peer = max(rate for name, rate in medians.items() if name.startswith("llama.cpp"))
    print(f"\n{workload.name}: tokens a second, median (lowest to highest), ratio to the best peer")
    for name, values in rates.items():
        spread = f"({min(values):.1f} to {max(values):.1f})"
        print(f"  {name:52} {medians[name]:7.1f} {spread:20} {medians[name] / best_peer:.2f}")
    if "shardwell, TP=2" in medians:
        print(f"  TP=2 keeps {medians['shardwell, TP=2'] / medians['shardwell, TP=1']:.0%} of TP=1")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/compare", description=__doc__)
    parser.add_argument("--llama-server", required=True, help="one built for this host")
    parser.add_argument("--gguf", required=True, nargs="+", help="the model's 16-bit weights")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        urls = start_servers(args, stack)
        for url in urls.values():
            complete(url, list(range(100, 164)), 16)
        for workload in WORKLOADS:
            rates: dict[str, list[float]] = {name: [] for name in urls}
            for seed in range(args.rounds):
                print(f"{workload.name}: round {seed + 1} of {args.rounds}", file=sys.stderr)
                for name, url in urls.items():
                    rates[name].append(measure(url, workload, seed))
            report(workload, rates)


if __name__ == "__main__":
    main()
