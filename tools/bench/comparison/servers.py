"""Starts each server when it is first needed. Those that are not being timed sit idle."""

import argparse
import contextlib
import json
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from bench.comparison.loads import Bench, Load
from bench.comparison.work import DUMMY_MODELS, config_of
from lib.server import OtherServer, serve

# Each new server gets this load, which is too short to leave any row's prompt in a cache.
WARM_UP = Load(1, 33, 8)
# This is what `--device auto` takes on a host without a GPU.
DEFAULT_DEVICE = "cpu-fast"


@dataclass(frozen=True)
class PeerSetting:
    """One way to run llama.cpp's server."""

    gguf: str
    flash_attention: bool
    unified_kv: bool = False

    def __str__(self) -> str:
        flash = "on" if self.flash_attention else "off"
        return f"{Path(self.gguf).stem}, flash attention {flash}" + ", unified KV" * self.unified_kv


class Servers(contextlib.ExitStack):
    """Owns the servers of a comparison, and stops them all when it is closed."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self._args = args
        self._ours: dict[tuple[str, ...], Bench] = {}
        self._pids: dict[Bench, int] = {}
        self._dummy_folders = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # Only the peers of one model, and of one number and size of slots, are kept.
        self._peers: dict[PeerSetting, Bench] = {}
        self._peer_slots = ("", 0, 0)
        self._peer_stack = self.enter_context(contextlib.ExitStack())

    def ours(
        self,
        model: Optional[str] = None,
        quantization: Optional[str] = None,
        ranks: int = 1,
        device: str = DEFAULT_DEVICE,
    ) -> Bench:
        """Returns a shardwell server of `model` or else of --model, with these settings."""
        more = ["--quantization", quantization] if quantization else []
        return self._serve(model or self._args.model, ranks, device, *more)

    def dummy(self, model: str) -> Bench:
        """Returns a shardwell server of dummy weights, in the shape of one of DUMMY_MODELS."""
        folder = self._dummy_folders / model
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(DUMMY_MODELS[model]))
        return self._serve(str(folder), 1, DEFAULT_DEVICE, "--load-format", "dummy")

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

    def peer(self, setting: PeerSetting, load: Load, model: str) -> Bench:
        """Returns a llama.cpp server that has a slot for each stream, no larger than it needs."""
        if self._peer_slots != (model, load.streams, load.context):
            self._peer_slots = (model, load.streams, load.context)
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
            self._peers[setting] = self._warm(f"llama.cpp, {setting}", url, model, has_slots=True)
        return self._peers[setting]

    def _warm(self, name: str, url: str, model: str, has_slots: bool = False) -> Bench:
        bench = Bench(self._args.binary, name, url, config_of(model)["vocab_size"], has_slots)
        bench.measure(WARM_UP, 0)
        return bench

    def settle(self) -> None:
        """Waits until our servers use no CPU, since their saves would slow the next turn."""
        used = None
        for _ in range(100):
            before, used = used, [cpu_seconds(pid) for pid in self._pids.values()]
            if used == before:
                return
            time.sleep(0.05)

    def idle_share(self, seconds: float) -> float:
        """Returns the share of a core that our server's processes use over `seconds` of idling."""
        pid = self._pids[self.ours()]
        self.settle()
        start, used = time.monotonic(), cpu_seconds(pid)
        time.sleep(seconds)
        return (cpu_seconds(pid) - used) / (time.monotonic() - start)


def cpu_seconds(root: int) -> float:
    """Returns the CPU time of a process and its descendants, both living and reaped."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            stats[int(path.parent.name)] = path.read_bytes().rsplit(b") ", 1)[1].split()
    # After the name, field 1 is the parent's pid, and fields 11 to 14 are the user and system ticks
    # of the process and of its reaped children.
    family = [root]
    for pid in family:
        family += [child for child, fields in stats.items() if int(fields[1]) == pid]
    ticks = sum(int(field) for pid in family for field in stats[pid][11:15])
    return ticks / os.sysconf("SC_CLK_TCK")
