"""Starts each server when it is first needed. Those that are not being timed sit idle."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.comparison.loads import Bench, Load
from bench.comparison.work import LLAMA_1B, config_of
from lib.server import OtherServer, serve

# Too short to leave a prompt of any row in a cache.
WARM_UP = Load(1, 33, 8)


@dataclass(frozen=True)
class PeerSetting:
    gguf: str
    flash_attention: bool
    unified_kv: bool = False

    def __str__(self) -> str:
        flash = "on" if self.flash_attention else "off"
        return f"{Path(self.gguf).stem}, flash attention {flash}" + ", unified KV" * self.unified_kv


class Servers(contextlib.ExitStack):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._args = args
        self._ours: dict[tuple[str, ...], Bench] = {}
        self._pids: dict[Bench, int] = {}
        # Only the peers of one number and size of slots are kept.
        self._peers: dict[PeerSetting, Bench] = {}
        self._peer_slots = (0, 0)
        self._peer_stack = self.enter_context(contextlib.ExitStack())

    def ours(self, ranks: int = 1, int8: bool = False, device: str = "cpu") -> Bench:
        return self._serve(self._args.model, ranks, device, *["--quantization", "int8"] * int8)

    def billion(self) -> Bench:
        folder = self.enter_context(tempfile.TemporaryDirectory())
        Path(folder, "config.json").write_text(json.dumps(LLAMA_1B))
        return self._serve(folder, 1, "cpu", "--load-format", "dummy")

    def _serve(self, model: str, ranks: int, device: str, *more: str) -> Bench:
        key = (model, "--tensor-parallel-size", str(ranks), "--device", device, *more)
        if key not in self._ours:
            store = self.enter_context(tempfile.TemporaryDirectory())
            words = [*key, "--cache-store", store, "--threads", str(self._args.threads // ranks)]
            server = self.enter_context(serve(*words, binary=self._args.binary))
            name = f"shardwell, {device}" + f", TP={ranks}" * (ranks > 1)
            self._ours[key] = self._warm(name, server.url, model)
            self._pids[self._ours[key]] = server.process.pid
        return self._ours[key]

    def peer(self, setting: PeerSetting, load: Load) -> Bench:
        """With a slot for each stream, and no larger than it needs."""
        if self._peer_slots != (load.streams, load.context):
            self._peer_slots = (load.streams, load.context)
            self._peer_stack.close()
            self._peers.clear()
        if setting not in self._peers:
            command = [self._args.llama_server, "--model", setting.gguf]
            command += ["--threads", str(self._args.threads), "--parallel", str(load.streams)]
            command += ["--ctx-size", str(load.streams * load.context)]
            command += ["--flash-attn", "on" if setting.flash_attention else "off"]
            command += ["--kv-unified"] * setting.unified_kv
            # Each stream's prompt then stays in its slot, and is not copied out at every request.
            command += ["--no-cache-idle-slots"]
            saves = self._peer_stack.enter_context(tempfile.TemporaryDirectory())
            command += ["--slot-save-path", saves]
            url = self._peer_stack.enter_context(OtherServer(command, "/health")).url
            self._peers[setting] = self._warm(
                f"llama.cpp, {setting}", url, self._args.model, has_slots=True
            )
        return self._peers[setting]

    def _warm(self, name: str, url: str, model: str, has_slots: bool = False) -> Bench:
        bench = Bench(self._args.binary, name, url, config_of(model)["vocab_size"], has_slots)
        bench.measure(WARM_UP, 0)
        return bench

    def settle(self) -> None:
        """Waits for our saves, which would take their time from the next server's turn."""
        used = None
        for _ in range(100):
            before, used = used, [cpu_seconds(pid) for pid in self._pids.values()]
            if used == before:
                return
            time.sleep(0.05)

    def idle_share(self, seconds: float) -> float:
        """Of a core, for all of our server's processes."""
        pid = self._pids[self.ours()]
        self.settle()
        start, used = time.monotonic(), cpu_seconds(pid)
        time.sleep(seconds)
        return (cpu_seconds(pid) - used) / (time.monotonic() - start)


def cpu_seconds(root: int) -> float:
    """Of a process and its descendants, living or not."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            stats[int(path.parent.name)] = path.read_bytes().rsplit(b") ", 1)[1].split()
    family = [root]
    for pid in family:
        family += [child for child, fields in stats.items() if int(fields[1]) == pid]
    return sum(int(ticks) for pid in family for ticks in stats[pid][11:15]) / os.sysconf(
        "SC_CLK_TCK"
    )
