"""Processes: how they find each other, and how they end."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import grpc
import pytest
import texts
import tiny
from harness import PATIENCE, REAL_MODEL, grpcurl, is_alive, outcome, refusal, run, wait_for

FIELDS = {"max_tokens": 20, "ignore_eos": True, "logprobs": 1}


def worker_pids(server):
    return [rank.pid for rank in server.status().groups[0].ranks]


@pytest.mark.parametrize("transport", [{}, {"no_shared_memory": True}], ids=["memory", "network"])
def test_workers_come_to_a_coordinator(launch, llama, transport):
    server = launch.coordinator(llama, tensor_parallel_size=3)
    workers = [launch.worker(server), launch.worker(server, **transport)]
    wait_for(lambda: [r.state for r in server.status().groups[0].ranks] == ["loaded"] * 2)
    assert (server.http("/health")[0], server.http("/ready")[0]) == (200, 503)
    assert "NOT_SERVING" in grpcurl(server, "grpc.health.v1.Health/Check")
    assert server.start([1]).code() == grpc.StatusCode.UNAVAILABLE

    workers += [launch.worker(server), launch.worker(server)]
    wait_for(lambda: server.status().ready and server.status().spares)
    assert server.http("/ready")[0] == 200
    pids = [*worker_pids(server), server.status().spares[0].pid]
    assert sorted(pids) == sorted(worker.process.pid for worker in workers)
    expected = launch.serve(llama, tensor_parallel_size=3).generate(tiny.prompt(1500), **FIELDS)
    assert outcome(server.generate(tiny.prompt(1500), **FIELDS)) == outcome(expected)

    assert server.stop() == 0
    assert [worker.process.wait(PATIENCE) for worker in workers] == [0] * 4


@pytest.mark.parametrize("transport", [{}, {"no_shared_memory": True}], ids=["memory", "network"])
def test_a_lost_rank_fails_open_requests_and_is_replaced(launch, tmp_path, transport):
    tiny.edit_json(tiny.build("llama", tmp_path) / "config.json", max_position_embeddings=10**6)
    server = launch.coordinator(tmp_path, tensor_parallel_size=2)
    survivor, victim = (launch.worker(server, **transport) for _ in range(2))
    wait_for(lambda: server.status().ready)
    expected = outcome(server.generate([1], **FIELDS))
    stream = server.stream([1], ignore_eos=True)
    next(stream)
    victim.stop(signal.SIGKILL)
    with pytest.raises(grpc.RpcError, match=f"pid {victim.process.pid}.*is gone"):
        list(stream)

    newcomer = launch.worker(server, **transport)
    wait_for(lambda: server.status().ready)
    assert server.status().groups[0].epoch == 2
    assert survivor.process.pid in worker_pids(server)
    assert outcome(server.generate([1], **FIELDS)) == expected

    server.stop(signal.SIGKILL)
    assert survivor.process.wait(PATIENCE) == newcomer.process.wait(PATIENCE) == 1
    assert "lost the coordinator" in survivor.log


def test_a_worker_that_computes_differently_is_sent_away(launch, llama):
    server = launch.coordinator(llama, tensor_parallel_size=2)
    launch.worker(server)
    wait_for(lambda: server.status().groups[0].numerics_id)
    stranger = launch.worker(server, device="reference")
    assert stranger.process.wait(PATIENCE) == 1
    assert "must compute alike" in stranger.log


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_serve_leaves_nothing_behind(launch, how):
    shared_before = set(Path("/dev/shm").glob("shardwell-*"))
    server = launch.serve(REAL_MODEL, tensor_parallel_size=2)
    pids = worker_pids(server)
    stream = server.stream("Once", ignore_eos=True)
    next(stream)
    assert server.stop(how) == (-how if how == signal.SIGKILL else 0)
    wait_for(lambda: not any(map(is_alive, pids)))
    assert set(Path("/dev/shm").glob("shardwell-*")) <= shared_before
    assert stream.code() == grpc.StatusCode.UNAVAILABLE


def test_serve_ends_when_a_worker_dies(launch, llama):
    server = launch.serve(llama, tensor_parallel_size=2)
    pids = worker_pids(server)
    os.kill(pids[1], signal.SIGKILL)
    assert server.process.wait(PATIENCE) == 1
    assert f"pid {pids[1]}" in server.log.splitlines()[-1]
    assert not is_alive(pids[0])


@pytest.mark.skipif("SHARDWELL_SANITIZED" in os.environ, reason="a sanitizer has memory of its own")
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_rank_holds_little_beyond_its_slice_and_its_pages(launch, tmp_path, ranks):
    server = launch.serve(REAL_MODEL, tensor_parallel_size=ranks, cache_store=tmp_path)
    server.generate(texts.LICENCE[:4000], max_tokens=4, n=16, temperature=1, prompt_logprobs=1)
    server.wait_until_idle()
    group = server.status().groups[0]
    for rank in group.ranks:
        peak = 1024 * int(
            re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{rank.pid}/status").read_text())[1]
        )
        pool = group.pool.cached_pages * rank.page_bytes
        print(f"MB: {peak / 1e6:.0f}, weights {rank.weight_bytes / 1e6:.0f}, pool {pool / 1e6:.0f}")
        assert rank.weight_bytes < 1.1 * 269e6 / ranks
        assert peak <= 1.2 * rank.weight_bytes + pool + 100e6


def test_generate_and_status_commands(real_server):
    server = ["--server", real_server.address]
    result = run("generate", "The capital of France is", "--stop", ".", "--stop", "!", *server)
    assert (result.stdout, result.stderr) == (
        " Paris\n",
        "[5 prompt tokens (0 cached), 2 generated]\n",
    )
    result = run(
        "generate", "-", "--json", "--max-tokens", 1, *server, stdin="The capital of France is"
    )
    assert json.loads(result.stdout)["choices"][0]["text"] == " Paris"

    status = json.loads(run("status", "--json", *server).stdout)
    ranks = status["groups"][0]["ranks"]
    assert [(rank["rank"], rank["state"]) for rank in ranks] == [(0, "ready"), (1, "ready")]
    assert all(is_alive(rank["pid"]) and rank["host"] and rank["worker_id"] for rank in ranks)
    assert (status["spares"], status["drafted_tokens"], status["accepted_tokens"]) == ([], 0, 0)
    assert f"pid {ranks[1]['pid']}" in run("status", *server).stdout


def test_a_client_says_when_there_is_no_server(launch, llama):
    server = launch.serve(llama)
    server.stop()
    for command in (["status"], ["generate", "x"], ["bench"]):
        result = run(*command, "--server", server.address)
        assert result.returncode == 1
        assert f"no gRPC server answers at {server.address}" in result.stderr


@pytest.mark.parametrize(
    "command", ["serve", "coordinator", "worker", "generate", "status", "bench", "doctor"]
)
def test_help_has_an_example_and_a_wrong_flag_is_named(command):
    assert f"Example:\n  shardwell {command}" in run(command, "--help").stdout
    result = run(command, "x", "--no-such-flag")
    assert result.returncode == 2
    assert "--no-such-flag" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_parallel_size": 16}, "exceeds the model's 9 attention heads; use 1 to 9"),
        ({"max_model_len": 4096}, "exceeds the model's 2048 positions"),
        ({"device": "tpu"}, "--device tpu is unknown"),
        ({"kv_cache_dtype": "fp8"}, "--kv-cache-dtype fp8 is not supported"),
        ({"kv_cache_memory_bytes": 100}, "--kv-cache-memory-bytes must be"),
        ({"speculative_config": '{"method":"eagle"}'}, "`eagle` is not supported"),
        ({"cache_store": "gs://bucket"}, "give a directory"),
        ({"cache_store": "s3://bucket/../x"}, "must be s3://BUCKET/PREFIX"),
        ({"cache_store": "store", "cache_store_size": 0}, "would empty the store"),
        ({"cache_reuse": "some"}, "use auto, exact or any"),
        ({"cache_host_size": "900TB"}, "--cache-host-size must be at most"),
    ],
)
def test_a_bad_flag_is_refused_with_its_remedy(llama, options, message):
    assert message in refusal(llama, **options)


def test_a_port_in_use_is_never_shared(llama, tiny_server):
    ports = {
        "port": tiny_server.url,
        "grpc_port": tiny_server.address,
        "cluster_port": tiny_server.cluster_address,
    }
    for name, address in ports.items():
        message = refusal(llama, **{name: address.rsplit(":", 1)[1]})
        assert f"--{name.replace('_', '-')}: cannot listen" in message


def test_the_launcher_works_from_anywhere_and_builds_only_once(tmp_path):
    (tmp_path / "link").symlink_to(Path(__file__).parent.parent / "shardwell")
    result = subprocess.run(
        ["./link", "--help"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "serve" in result.stdout
    assert result.stderr == ""
