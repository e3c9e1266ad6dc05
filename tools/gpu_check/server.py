"""A running server, and its clients."""

import contextlib
import json
import re
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any, Union

from gpu_check.host import Host
from gpu_check.report import Failure, require


def flags(options: dict[str, object]) -> list[str]:
    """A value of None leaves its flag at the default."""
    words = []
    for name, value in options.items():
        if value is not None:
            words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
    return words


class SwitchedOff(Failure):
    """A server's self-check has found GPU features at fault."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(
            "; ".join(f"the self-check switched off {name}: {why}" for name, why in reasons.items())
        )
        self.features = list(reasons)


class Server(contextlib.ExitStack):
    """Ready when made. With `workers`, it is a coordinator and that many workers."""

    def __init__(self, host: Host, model: Path, workers: int = 0, **options: object) -> None:
        super().__init__()
        self._host = host
        self._log = host.scratch / "server.log"
        self._log.write_text("")
        self.callback(lambda: host.stage.note(self._read_log()))
        self._shares_gpu = host.device == "cuda" and workers > 0 and workers > len(host.gpus)
        own: dict[str, object] = {
            "cache_store": "none",
            "port": 0,
            "grpc_port": 0,
            "cluster_port": 0,
            "shutdown_timeout": 0,
        }
        own |= {} if host.real else {"max_num_batched_tokens": 160}
        own |= {"tensor_parallel_size": workers} if workers else {"device": host.device}
        try:
            started = time.monotonic()
            command = "coordinator" if workers else "serve"
            self._coordinator = self._start([command, str(model), *flags(own | options)], {})
            listening = self.wait_for(r"listening: (\S+), gRPC (\S+), workers (\S+)\n")
            self._url, self._address, self._cluster = listening.groups()
            self.workers = [self.add_worker(index) for index in range(workers)]
            self.wait_for("ready: ")
            self.seconds_to_ready = time.monotonic() - started
        except BaseException:
            self.close()
            raise

    def _read_log(self) -> str:
        return self._log.read_text(errors="replace")

    def _start(self, words: list[str], env: dict[str, str]) -> "subprocess.Popen[bytes]":
        self._host.stage.note("$ shardwell " + " ".join(words))
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [self._host.bin / "shardwell", *words],
                stdout=log,
                stderr=log,
                env={**self._host.env, **env},
            )
        self.callback(self._stop, process)
        return process

    def _stop(self, process: "subprocess.Popen[bytes]") -> None:
        process.terminate()
        try:
            process.wait(6)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def add_worker(self, index: int) -> "subprocess.Popen[bytes]":
        """NCCL refuses two ranks on one GPU unless they seem to be on different hosts."""
        gpu = 0 if self._shares_gpu else index
        device = "cpu" if self._host.device == "cpu" else f"cuda:{gpu}"
        apart = {"NCCL_HOSTID": f"rank-{time.monotonic_ns()}", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
        words = flags({"coordinator": self._cluster, "device": device, "threads": 1})
        return self._start(["worker", *words], apart if self._shares_gpu else {})

    def wait_for(self, pattern: str, count: int = 1) -> "re.Match[str]":
        deadline = time.monotonic() + min(150, self._host.stage.seconds_left())
        while True:
            ended = self._coordinator.poll() is not None
            log = self._read_log()
            matches = list(re.finditer(pattern, log))
            if len(matches) >= count:
                return matches[-1]
            last_line = log.strip().rsplit("\n", 1)[-1]
            gave_up = re.search("^shardwell: .*", log, re.MULTILINE)
            require(
                not ended and not gave_up,
                gave_up[0] if gave_up else f"the server ended: {last_line}",
            )
            require(time.monotonic() < deadline, f"the server is stuck after: {last_line}")
            time.sleep(0.02)

    def require_features(self) -> None:
        """Otherwise a check would pass, or a time be taken, on a slower path than it seems."""
        disabled = self.client("status")["groups"][0]["disabled_gpu_features"]
        if reasons := {f["name"]: f["reason"] for f in disabled if f["cause"] == "self_check"}:
            raise SwitchedOff(reasons)

    def complete(
        self, prompt: Union[list[int], list[list[int]]], **fields: object
    ) -> dict[str, Any]:
        body = {"prompt": prompt, "ignore_eos": True, "return_token_ids": True} | fields
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seconds = min(150, self._host.stage.seconds_left())
        with opener.open(
            self._url + "/v1/completions", json.dumps(body).encode(), seconds
        ) as reply:
            return dict(json.load(reply))

    def score(self, tokens: list[int]) -> list[float]:
        """The logprob of each token but the first."""
        reply = self.complete(tokens, max_tokens=0, echo=True, logprobs=0)
        logprobs = reply["choices"][0]["logprobs"]["token_logprobs"][1:]
        require(len(logprobs) == len(tokens) - 1, "logprobs are missing")
        return list(logprobs)

    def client(self, command: str, **options: object) -> dict[str, Any]:
        words = flags({"server": self._address, "json": True} | options)
        return dict(json.loads(self._host.run([self._host.bin / "shardwell", command, *words])))
