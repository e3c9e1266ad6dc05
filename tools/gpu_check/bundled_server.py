"""The harness's server, run from the bundle, within a stage's time and with a stage's log."""

import contextlib
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Optional, TypeVar, Union

from gpu_check.host import Host
from gpu_check.report import Failure, require
from lib import client
from lib.server import Process, Server, ServerError, flags

T = TypeVar("T")

# The longest wait for a line of the log or for an answer, and for an exit after SIGTERM.
WAIT_SECONDS = 150
STOP_SECONDS = 6


class SwitchedOff(Failure):
    """A server's self-check has found GPU features at fault."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__(
            "; ".join(f"the self-check switched off {name}: {why}" for name, why in reasons.items())
        )
        self.features = list(reasons)


class BundledServer(Server):
    """A server that is ready once it is constructed. `options` are its flags.

    With `workers`, it is a coordinator and that many worker processes, and otherwise it is `serve`.
    All the processes write one log, which is added to the stage's log when the server is closed.
    """

    stop_timeout = STOP_SECONDS

    def __init__(self, host: Host, model: Path, workers: int = 0, **options: object) -> None:
        self._host = host
        self._shares_gpu = host.device == "cuda" and workers > 0 and workers > len(host.gpus)
        defaults: dict[str, object] = {"cache_store": "none", "shutdown_timeout": 0}
        defaults |= {} if host.on_real_gpu else {"max_num_batched_tokens": 160}
        defaults |= {"tensor_parallel_size": workers} if workers else {"device": host.device}
        words = ["coordinator" if workers else "serve", str(model), *flags(**defaults | options)]
        log = host.scratch / "server.log"
        log.write_text("")
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(lambda: host.stage.note(log.read_text(errors="replace")))
        shared_log = self._cleanup.enter_context(log.open("a"))
        host.stage.note("$ shardwell " + " ".join(words))
        try:
            started = time.monotonic()
            super().__init__(host.bin / "shardwell", *words, env=host.env, shared_log=shared_log)
            self._cleanup.callback(super().close)
            self.workers = [self.add_worker(index) for index in range(workers)]
            self.wait_for_log("ready: ")
            self.seconds_to_ready = time.monotonic() - started
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stops the workers and then the coordinator, and saves their log."""
        self._cleanup.close()

    def add_worker(self, index: int) -> Process:
        """Starts a worker on GPU `index`, or on GPU 0 if the host has too few for one each."""
        gpu = 0 if self._shares_gpu else index
        device = "cpu" if self._host.device == "cpu" else f"cuda:{gpu}"
        words = ["worker", *flags(coordinator=self.cluster_address, device=device, threads=1)]
        env = dict(self._host.env)
        if self._shares_gpu:
            # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
            env |= {"NCCL_HOSTID": f"rank-{time.monotonic_ns()}", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
        self._host.stage.note("$ shardwell " + " ".join(words))
        worker = Process([self.binary, *words], env, shared_log=self._log)
        worker.stop_timeout = STOP_SECONDS
        return self._cleanup.enter_context(worker)

    def wait_until(self, condition: Callable[[], Optional[T]], period: float = 0.02) -> T:
        """Waits within the stage's time. Raises Failure as soon as any process gives up."""

        def check() -> Optional[T]:
            value = condition()
            if not value and (fatal := re.search("^shardwell: .*", self.log, re.MULTILINE)):
                raise Failure(fatal[0])
            return value

        self.timeout = self._host.stage.time_limit(WAIT_SECONDS)
        try:
            return super().wait_until(check, period)
        except ServerError as error:
            raise Failure(error.summary) from None

    def require_features(self) -> None:
        """Raises SwitchedOff if the self-check has disabled a GPU feature.

        Otherwise a check would pass, or a time be taken, on a slower path than it seems.
        """
        disabled = self.run_client("status")["groups"][0]["disabled_gpu_features"]
        if reasons := {f["name"]: f["reason"] for f in disabled if f["cause"] == "self_check"}:
            raise SwitchedOff(reasons)

    def post(self, path: str, body: object) -> bytes:
        """Posts `body` as JSON, within the stage's time, and returns the answer's body."""
        return client.post(self.url + path, body, self._host.stage.time_limit(WAIT_SECONDS))

    def complete(
        self, prompt: Union[list[int], list[list[int]]], **fields: object
    ) -> dict[str, Any]:
        """Returns the answer of /v1/completions for one prompt or a batch, ignoring EOS."""
        body = {"prompt": prompt, "ignore_eos": True, "return_token_ids": True} | fields
        return dict(json.loads(self.post("/v1/completions", body)))

    def score(self, tokens: list[int], **fields: object) -> list[float]:
        """Returns the logprob of each token but the first."""
        reply = self.complete(tokens, max_tokens=0, echo=True, logprobs=0, **fields)
        logprobs = reply["choices"][0]["logprobs"]["token_logprobs"][1:]
        require(len(logprobs) == len(tokens) - 1, "logprobs are missing")
        return list(logprobs)

    def run_client(self, command: str, **options: object) -> dict[str, Any]:
        """Runs `shardwell COMMAND --json` against this server, and returns what it prints."""
        words = flags(server=self.address, json=True, **options)
        return dict(json.loads(self._host.run([self.binary, command, *words])))
