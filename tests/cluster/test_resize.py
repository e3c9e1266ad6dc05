"""Groups shrink, grow and are resized under open streams, as an operator sees it."""

import contextlib
import json
import os
import re
import resource
import signal
import subprocess
import threading
from pathlib import Path

import grpc
import pytest
import shardwell_pb2 as pb

from support import manual, tiny
from support.harness import PATIENCE, Launcher, join_stream, run, wait_for

SAMPLED = {"ignore_eos": True, "temperature": 1, "logprobs": 1, "frequency_penalty": 0.1}
# Flags for a few sequences, and for a pool that holds the whole context at every size.
OPTIONS = {"max_num_seqs": 4, "kv_cache_memory_bytes": "200MB", "enable_admin_api": True}
# The lengths of the streams' prompts. The first fills two blocks of the store.
PROMPTS = [300, 3, 20, 127]


class Reader(threading.Thread):
    """Reads a seeded stream, which does not end until `finish` ends it."""

    def __init__(self, server, seed):
        super().__init__(daemon=True)
        self.prompt, self.fields = tiny.prompt(PROMPTS[seed], seed), SAMPLED | {"seed": seed}
        self.messages, self.tokens = [], 0
        self._call = server.stream(self.prompt, **self.fields)
        self.start()

    def run(self):
        # `check_is_open` reports any error but the cancellation by `finish`.
        with contextlib.suppress(grpc.RpcError):
            for message in self._call:
                self.messages.append(message)
                self.tokens += len(message.choices[0].token_ids)

    def check_is_open(self):
        assert self.is_alive(), self._call.details()

    def finish(self):
        self.check_is_open()
        self._call.cancel()
        self.join()


class OpenStreams:
    """Streams that are open whenever the test changes the cluster."""

    def __init__(self, server):
        self._server = server
        self._earlier_tokens = server.status().generated_tokens
        self._readers = [Reader(server, seed) for seed in range(len(PROMPTS))]
        self.advance()

    def _check_are_open(self):
        for reader in self._readers:
            reader.check_is_open()

    def advance(self):
        """Waits until the groups, as they are now, have run every stream for some steps."""

        def running_every_stream():
            self._check_are_open()
            groups = self._server.status().groups
            return sum(group.running for group in groups) == len(PROMPTS) and groups

        before = wait_for(running_every_stream)

        def has_stepped():
            self._check_are_open()
            pairs = zip(before, self._server.status().groups, strict=True)
            return all(now.steps >= then.steps + 10 for then, now in pairs if then.running)

        wait_for(has_stepped)

    def check(self, undisturbed):
        """Ends the streams, and compares their tokens, text and logprobs with another server's."""
        self.advance()
        made = self._server.status().generated_tokens - self._earlier_tokens
        wait_for(lambda: sum(reader.tokens for reader in self._readers) >= made)
        for reader in self._readers:
            reader.finish()
        plain = [
            undisturbed.start(r.prompt, max_tokens=r.tokens, **r.fields) for r in self._readers
        ]
        for reader, call in zip(self._readers, plain, strict=True):
            assert join_stream(reader.messages) == join_stream([call.result()])
            usage = reader.messages[-1].usage_so_far
            assert (usage.completion_tokens, usage.inexact_tokens) == (reader.tokens, 0)


@pytest.fixture(scope="module")
def undisturbed(slow_llama):
    with Launcher() as launcher:
        yield launcher.serve(slow_llama, **OPTIONS)


def resize(server, *words, env=None):
    return run("resize", "--server", server.address, *words, env=env)


def shape(server):
    """Returns the number of ranks of each group, all of which must be ready and at their size."""
    groups = server.status().groups
    assert all((g.state, g.size, g.full_size) == ("ready", *[len(g.ranks)] * 2) for g in groups)
    return [group.size for group in groups]


def counters(server):
    """Returns the counters of /metrics that are not those of one group."""
    metrics = server.metrics().items()
    return {key: value for key, value in metrics if key[0].endswith("_total") and len(key) == 1}


def test_resizes_drop_no_stream_and_change_no_token(launch, slow_llama, undisturbed, tmp_path):
    server = launch.serve(slow_llama, data_parallel_size=4, cache_store=tmp_path, **OPTIONS)
    streams = OpenStreams(server)
    for words, ranks, groups in [
        (["--tensor-parallel-size", 2, "--data-parallel-size", 2], 2, 2),
        (["-dp", 1], 2, 1),
        (["-tp", 4], 4, 1),
        (["-tp", 3], 3, 1),
        (["-tp", 1], 1, 1),
        (["-dp", 3], 1, 3),
    ]:
        before, groups_before = counters(server), len(shape(server))
        result = resize(server, *words)
        assert result.returncode == 0, result.stderr
        *progress, last = result.stdout.splitlines()
        assert last == f"resized to tensor-parallel size {ranks} and data-parallel size {groups}"
        assert all(f"group {i}: ready at size {ranks}" in progress for i in range(groups))
        assert all(f"group {i}: removed" in progress for i in range(groups, groups_before))
        assert shape(server) == [ranks] * groups
        streams.advance()
        assert server.stub.GetModelInfo(pb.GetModelInfoRequest()).tensor_parallel_size == ranks
        metrics = server.metrics()
        names = ("tensor_parallel_size", "data_parallel_size", "resizing", "resize_failed")
        assert [metrics[f"shardwell_{name}",] for name in names] == [ranks, groups, 0, 0]
        ready = {key[1]: n for key, n in metrics.items() if key[0] == "shardwell_group_ready"}
        assert ready == {str(i): 1 for i in range(groups)}
        # Prometheus would take a counter that falls for a restart.
        assert [key for key, value in before.items() if metrics[key] < value] == []
    streams.check(undisturbed)
    status = server.status()
    assert status.recoveries == 0 and status.resumed_tokens > status.recomputed_tokens


def test_a_refused_resize_changes_nothing(launch, slow_llama, undisturbed):
    server = launch.serve(slow_llama, tensor_parallel_size=2, spares=1, **OPTIONS)
    streams = OpenStreams(server)

    def state():
        status = server.status()
        sizes = status.tensor_parallel_size, status.data_parallel_size, status.resizing
        return sizes, shape(server), status.groups[0].epoch, server.pids(), server.spares()

    before = state()
    for words, says in [(["-tp", 4], "workers"), (["-dp", 2], "workers"), (["-tp", 10], "heads")]:
        result = resize(server, *words)
        assert (result.returncode, result.stdout) == (1, "") and says in result.stderr
        assert state() == before
    # Asking for the present sizes succeeds, so a script may be run again.
    assert resize(server, "-tp", 2, "-dp", 1).returncode == 0
    assert state() == before
    streams.check(undisturbed)
    assert server.status().resumed_tokens == 0


def test_the_command_needs_only_the_admin_key(launch, slow_llama):
    server = launch.serve(slow_llama, spares=1, api_key="client", admin_api_key="admin", **OPTIONS)
    for ranks, env in ((2, {}), (1, {"SHARDWELL_API_KEY": "client"})):
        result = resize(server, "-tp", ranks, "--admin-api-key", "admin", env=env)
        assert f"resized to tensor-parallel size {ranks}" in result.stdout, result.stderr


def test_the_manuals_calls(launch, slow_llama):
    server = launch.serve(slow_llama, spares=3, admin_api_key="key", **OPTIONS)
    env = os.environ | {"SHARDWELL_ADMIN_API_KEY": "key", "no_proxy": "127.0.0.1"}
    call = manual.block("docs/api.md", "/admin/resize")
    call = call.replace("localhost:8000", server.url.removeprefix("http://"))
    answer = json.loads(subprocess.check_output(["bash", "-c", call], env=env))
    assert (answer["tensor_parallel_size"], answer["data_parallel_size"]) == (2, 2)
    wait_for(lambda: not server.status().resizing)
    assert shape(server) == [2, 2]
    assert (
        'status=OK route="/admin/resize" tensor_parallel_size=2 data_parallel_size=2' in server.log
    )


def test_a_resize_in_progress_is_shown(launch, slow_llama):
    """A frozen spare holds the resize up."""
    server = launch.serve(slow_llama, spares=1, heartbeat_timeout=PATIENCE, **OPTIONS)
    (spare,) = server.spares()
    os.kill(spare, signal.SIGSTOP)
    assert resize(server, "-tp", 2, "--no-wait").returncode == 0
    printed = run("status", "--server", server.address).stdout
    assert "resizing to tensor-parallel size 2 and data-parallel size 1" in printed
    assert server.metrics()["shardwell_resizing",] == 1
    os.kill(spare, signal.SIGCONT)
    wait_for(lambda: not server.status().resizing)
    assert shape(server) == [2]


def test_a_resize_is_refused_if_the_pools_would_be_too_small(launch, llama):
    """Each of three ranks holds one KV head, and a single rank all three."""
    server = launch.serve(
        llama, tensor_parallel_size=3, kv_cache_memory_bytes="16KiB", enable_admin_api=True
    )
    before = server.status().groups[0]
    result = resize(server, "-tp", 1)
    assert result.returncode == 1 and "--kv-cache-memory-bytes" in result.stderr
    assert server.http("/admin/resize", {"tensor_parallel_size": 1})[0] == 409
    assert server.status().groups[0] == before


@pytest.mark.skipif("SHARDWELL_SANITIZED" in os.environ, reason="it limits a process's memory")
def test_a_resize_that_is_given_up_fails_the_command(launch, slow_llama, undisturbed):
    """The spare's memory is limited only after it has told the coordinator how much it has."""
    server = launch.serve(slow_llama, spares=1, **OPTIONS)
    streams = OpenStreams(server)
    (spare,) = server.spares()
    used_kib = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{spare}/status").read_text())[1])
    resource.prlimit(spare, resource.RLIMIT_DATA, (used_kib * 1024 + 100_000_000,) * 2)
    result = resize(server, "-tp", 2)
    reason = server.status().resize_failure
    assert result.returncode == 1 and "was given up" in reason and reason in result.stderr
    assert reason in run("status", "--server", server.address).stdout
    metrics = server.metrics()
    assert metrics["shardwell_resize_failed",] == metrics["shardwell_tensor_parallel_size",] == 1
    assert shape(server) == [1]
    streams.check(undisturbed)


def test_a_group_shrinks_and_grows_back(launch, slow_llama, undisturbed, tmp_path):
    sizes = {"tensor_parallel_size": 3, "min_tensor_parallel_size": 2, "grow_delay": 0}
    server = launch.coordinator(slow_llama, cache_store=tmp_path, **sizes, **OPTIONS)
    workers = [launch.worker(server) for _ in range(3)]
    server.wait_until_ready()
    streams = OpenStreams(server)
    # Each rank has saved its shards of the longest prompt's two blocks.
    wait_for(lambda: len(list(tmp_path.rglob("*.safetensors"))) >= 6)

    def serves_at(size):
        def is_there():
            (group,) = server.status().groups
            return (group.state, group.size, len(group.ranks)) == ("ready", size, size)

        wait_for(is_there)
        streams.advance()
        metrics = server.metrics()
        names = ("size", "full_size", "ranks", "ready")
        assert [metrics[f"shardwell_group_{name}", "0"] for name in names] == [size, 3, size, 1]
        assert all(rank.store.restored > 0 for rank in server.status().groups[0].ranks)
        return run("status", "--server", server.address).stdout

    workers[1].stop(signal.SIGKILL)
    assert "below its size: 2 of 3 ranks" in serves_at(2)
    assert server.http("/ready")[0] == 200
    unmet = resize(server, "-tp", 3)
    assert unmet.returncode == 1 and "only 2 of its 3 ranks" in unmet.stderr
    launch.worker(server)
    assert "below its size" not in serves_at(3)
    streams.check(undisturbed)
