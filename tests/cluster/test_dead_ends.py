"""Trouble that does not pass: workers that cannot be replaced, and a log that nobody reads."""

import fcntl
import itertools
import os
import re
import shutil
import signal
import subprocess

from lib import client
from lib.server import FREE_PORTS, LISTENING
from support import tiny
from support.harness import BINARY, PATIENCE, run, wait_for


def replace(weights, change):
    """Puts another file in the place of `weights`, so that running workers keep theirs."""
    other = weights.with_name("other")
    other.write_bytes(change(weights.read_bytes()))
    other.replace(weights)


def flip_a_bit(weights):
    replace(weights, lambda data: data[:-1] + bytes([data[-1] ^ 1]))


def serve_known_weights(launch, model, **options):
    """Starts `serve`, and waits until it has the weights' fingerprint, as a saved shard shows."""
    server = launch.serve(model, cache_store=model / "store", recovery_timeout=0, **options)
    for seed in itertools.count():
        server.generate(tiny.prompt(160, seed), max_tokens=1)
        if server.status().groups[0].ranks[0].store.saved:
            return server


def last_failure(server, group=0):
    return server.status().groups[group].last_failure


def test_serve_exits_with_the_cause_when_no_worker_can_take_over(launch, tmp_path):
    # The servers mostly wait between restarts, so they run side by side.
    cases = [
        (flip_a_bit, 1, "are not the cluster's"),
        (flip_a_bit, 2, "are not the cluster's"),
        (lambda weights: weights.unlink(), 1, "safetensors"),
        (lambda weights: replace(weights, lambda data: data[:100]), 1, "model.safetensors"),
    ]
    servers = []
    for i, (damage, ranks, _) in enumerate(cases):
        model = tiny.build("llama", tmp_path / str(i))
        server = serve_known_weights(launch, model, tensor_parallel_size=ranks)
        damage(model / "model.safetensors")
        os.kill(server.pids()[-1], signal.SIGKILL)
        servers.append(server)
    for server, (_, _, cause) in zip(servers, cases, strict=True):
        assert server.process.wait(PATIENCE) == 1
        assert re.match(f"shardwell: .*cannot recover.*{cause}", server.log.splitlines()[-1])


def test_serve_exits_when_no_worker_process_starts(launch, llama, tmp_path):
    binary = shutil.copy(BINARY, tmp_path)
    servers = {
        "Permission denied": launch.serve(llama, recovery_timeout=0, binary=binary),
        "exit code 127": launch.serve(llama, recovery_timeout=0, env={"LD_LIBRARY_PATH": tmp_path}),
    }
    os.chmod(binary, 0o600)
    (tmp_path / "libm.so.6").touch()
    for server in servers.values():
        os.kill(server.pids()[0], signal.SIGKILL)
    for cause, server in servers.items():
        assert server.process.wait(PATIENCE) == 1
        assert re.search(f"cannot recover.*{cause}", server.log.splitlines()[-1])


def test_while_a_group_serves_the_status_says_why_another_does_not(launch, tmp_path):
    weights = tiny.build("llama", tmp_path) / "model.safetensors"
    server = serve_known_weights(launch, tmp_path, data_parallel_size=2)
    flip_a_bit(weights)
    os.kill(server.pids(1)[0], signal.SIGKILL)
    wait_for(lambda: "are not the cluster's" in last_failure(server, 1))
    assert server.generate([1], max_tokens=1).choices
    flip_a_bit(weights)
    server.wait_until_ready(groups=2)
    assert "are not the cluster's" not in last_failure(server, 0) + last_failure(server, 1)


def test_a_coordinators_status_says_why_workers_are_refused(launch, tmp_path):
    weights = tiny.build("llama", tmp_path) / "model.safetensors"
    server = launch.coordinator(tmp_path)
    weights.unlink()
    assert launch.worker(server).process.wait(PATIENCE) == 1
    printed = run("status", "--server", server.address).stdout
    assert re.search(r"last failure: .*worker-1 .*safetensors", printed)


def test_a_log_that_nobody_reads_holds_up_no_request_no_recovery_and_no_exit(llama):
    command = [BINARY, "serve", llama, *FREE_PORTS, "--cache-store", "none"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while "ready: " not in log:
                log += server.stderr.readline()
                assert server.poll() is None, log
            url, address, _ = re.search(LISTENING, log).groups()
            fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 4096)
            body = b'{"prompt": [1], "max_tokens": 1}'
            for i in range(100):
                if i == 90:
                    pid = re.search(r"pid (\d+)", run("status", "--server", address).stdout)[1]
                    os.kill(int(pid), signal.SIGKILL)
                with client.DIRECT.open(url + "/v1/completions", body, PATIENCE) as response:
                    assert response.status == 200
            server.terminate()
            assert server.wait(PATIENCE) == 0
            assert 0 < server.stderr.read().count("status=OK") < 90
        finally:
            server.kill()
