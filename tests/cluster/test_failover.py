"""Streams outlive ranks and coordinators."""

import json
import os
import signal
import subprocess
import sys

import grpc
import pytest

from support import tiny
from support.harness import (
    BINARY,
    PATIENCE,
    ROOT,
    PartlyReadStream,
    grpcurl,
    is_alive,
    join_stream,
    mtp_config,
    run,
    wait_for,
)
from support.streams import LONG_STREAMS, SAMPLED, OpenStream, assert_a_killed_rank_changes_nothing


def soak(model, *words, tool="soak"):
    """Runs a soak, which must pass. Skips the test if it needs namespaces and has none."""
    command = [sys.executable, ROOT / "tools" / tool, "--binary", BINARY, "--model", model, *words]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "cannot make network namespaces" in result.stderr:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stdout + result.stderr
    assert "each had the undisturbed run's tokens" in result.stdout


def test_chat_model_under_kills_and_freezes_in_every_phase(chat_model):
    soak(chat_model, "--rounds", os.environ.get("SOAK_ROUNDS", "8"))


def test_chat_model_across_hosts_under_partitions(chat_model):
    soak(chat_model, "--rounds", "4", "--hosts")


def test_from_four_ranks_to_two_and_back_under_kills_and_freezes(request):
    """`tools/test --full` asks for many rounds, and those run a real model."""
    rounds = os.environ.get("SHRINK_SOAK_ROUNDS")
    model = request.getfixturevalue("chat_model" if rounds else "slow_llama")
    soak(model, "--rounds", rounds or "2", tool="soak-shrink")


def test_a_kill_after_token_7_of_20_with_half_a_stop_string_pending(launch, tmp_path):
    """A wide MLP makes the steps slow enough for the kill to come in time."""
    tiny.edit_json(tiny.build("llama", tmp_path) / "config.json", intermediate_size=200000)
    server = launch.serve(tmp_path, tensor_parallel_size=2, spares=1, load_format="dummy")
    fields = SAMPLED | {"max_tokens": 20, "presence_penalty": 0.5, "repetition_penalty": 1.3}
    text = server.generate([1], **fields).choices[0].text
    # Each token is one character, so from token 5 on all the text is held back, to the last token.
    fields["stop"] = [text[4:19] + "\n"]
    assert_a_killed_rank_changes_nothing(server, [1], fields, after_messages=7)


@pytest.mark.parametrize("name", ["gemma4", "glm4_moe"])
def test_choices_windows_and_drafts_resume_from_the_store(launch, tmp_path, name):
    model = tiny.build(name, tmp_path / "model")
    drafts = {"speculative_config": mtp_config(3)} if name == "glm4_moe" else {}
    server = launch.serve(
        model,
        tensor_parallel_size=2,
        spares=1,
        cache_store=tmp_path / "store",
        device="reference",
        **drafts,
    )
    fields = SAMPLED | {"max_tokens": 200, "n": 3}
    expected = join_stream(server.stream(tiny.prompt(260), **fields))
    stream = PartlyReadStream(server.stream(tiny.prompt(260), **fields), messages=9)
    os.kill(server.pids()[0], signal.SIGKILL)
    assert stream.finish() == expected
    status = server.status()
    assert status.resumed_tokens - status.recomputed_tokens >= 3 * 256


@pytest.mark.parametrize("transport", [{}, {"no_shared_memory": True}], ids=["memory", "network"])
def test_with_no_spare_streams_wait_for_the_next_worker(launch, long_llama, transport):
    server = launch.coordinator(long_llama, tensor_parallel_size=2, **LONG_STREAMS)
    survivor, victim = (launch.worker(server, **transport) for _ in range(2))
    server.wait_until_ready()
    stream = OpenStream(server)
    victim.stop(signal.SIGKILL)
    wait_for(lambda: server.status().unplaced == 1)
    assert (server.http("/ready")[0], server.status().groups[0].state) == (503, "recovering")
    launch.worker(server, **transport)
    stream.check()
    assert survivor.process.pid in server.pids()
    printed = run("status", "--server", server.address).stdout
    assert "group 0: ready, epoch 2" in printed
    assert "recoveries: 1, the last in" in printed
    assert f"(pid {victim.process.pid} on" in printed.split("last failure:")[1]


def test_streams_wait_only_for_the_recovery_timeout(launch, long_llama):
    server = launch.coordinator(long_llama, recovery_timeout=1, **LONG_STREAMS)
    worker = launch.worker(server)
    server.wait_until_ready()
    stream = PartlyReadStream(server.stream([1], ignore_eos=True))
    worker.stop(signal.SIGKILL)
    with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*--recovery-timeout"):
        stream.finish()


def test_with_no_spare_streams_move_to_another_group(launch, long_llama):
    server = launch.coordinator(long_llama, data_parallel_size=2, **LONG_STREAMS)
    workers = {worker.process.pid: worker for worker in [launch.worker(server) for _ in range(2)]}
    server.wait_until_ready(groups=2)
    stream = OpenStream(server)
    (busy,) = (group for group in server.status().groups if group.running)
    workers[busy.ranks[0].pid].stop(signal.SIGKILL)
    stream.check()


def test_serve_starts_a_dead_rank_again(launch, long_llama):
    server = launch.serve(long_llama, tensor_parallel_size=2, **LONG_STREAMS)
    stream = OpenStream(server)
    survivor, victim = server.pids()
    os.kill(victim, signal.SIGKILL)
    stream.check()
    assert server.pids()[0] == survivor
    assert f"the worker with pid {victim} ended: Killed; starting another" in server.log


def test_a_request_that_keeps_killing_ranks_is_failed_alone(launch, long_llama):
    """The test itself kills the rank whenever the long prompt is being computed."""
    server = launch.serve(long_llama, spares=1, max_num_batched_tokens=8, **LONG_STREAMS)
    stream = OpenStream(server)
    poison = server.start(tiny.prompt(50000), max_tokens=1)
    killed_epochs = []
    before = server.status()
    while not poison.done():
        now = server.status()
        group = now.groups[0]
        is_new_epoch = group.epoch == before.groups[0].epoch and group.epoch not in killed_epochs
        # While the stream computes its own prompt again, the steps may have no row of the long one.
        stream_decodes = group.running == 2 and now.generated_tokens > before.generated_tokens
        is_alone = (group.running, group.waiting) == (1, 0)
        if is_new_epoch and group.pool.held_pages >= 50000 // 16 and (stream_decodes or is_alone):
            os.kill(group.ranks[0].pid, signal.SIGKILL)
            killed_epochs.append(group.epoch)
        before = now
    assert (len(killed_epochs), poison.code()) == (4, grpc.StatusCode.INTERNAL)
    assert "4 times running" in poison.details()
    stream.check()


@pytest.mark.parametrize("spare", [True, False])
def test_sigterm_to_a_worker_drops_no_stream(launch, long_llama, spare):
    server = launch.coordinator(
        long_llama,
        tensor_parallel_size=2,
        shutdown_timeout=PATIENCE if spare else 1,
        **LONG_STREAMS,
    )
    workers = {
        worker.process.pid: worker for worker in [launch.worker(server) for _ in range(2 + spare)]
    }
    server.wait_until_ready(spares=spare)
    stream = OpenStream(server)
    assert workers[server.pids()[0]].stop() == 0
    if not spare:
        launch.worker(server)
    stream.check()
    assert (server.status().groups[0].epoch, server.status().recoveries) == (2, 0)
    assert "warning: group" not in server.log


def test_sigterm_to_a_supervisor_moves_the_streams_of_its_whole_group(launch, long_llama):
    server = launch.coordinator(
        long_llama, tensor_parallel_size=2, data_parallel_size=2, **LONG_STREAMS
    )
    first = launch.worker(server, processes=2)
    server.wait_until_ready()
    stream, pids = OpenStream(server), server.pids()
    launch.worker(server, processes=2)
    server.wait_until_ready(groups=2)
    assert first.stop() == 0
    assert not any(map(is_alive, pids))
    stream.check()


def test_sigterm_to_the_coordinator_finishes_streams_and_saves_them(launch, long_llama, tmp_path):
    options = {"cache_store": tmp_path, "cache_store_write_rate": 1, "shutdown_timeout": PATIENCE}
    server = launch.serve(long_llama, heartbeat_timeout=PATIENCE, **options, **LONG_STREAMS)
    stream = PartlyReadStream(server.stream([1], max_tokens=3000, **SAMPLED))
    (worker,) = server.pids()
    os.kill(worker, signal.SIGSTOP)
    server.process.terminate()
    wait_for(lambda: server.status().draining)
    assert (server.http("/health")[0], server.http("/ready")[0]) == (200, 503)
    assert "NOT_SERVING" in grpcurl(server, "grpc.health.v1.Health/Check")
    assert server.start([1]).code() == grpc.StatusCode.UNAVAILABLE
    os.kill(worker, signal.SIGCONT)
    assert len(stream.finish()[0][0]) == 3000
    assert server.process.wait(PATIENCE) == 0
    assert len(list(tmp_path.rglob("*.safetensors"))) == 3000 // 128


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_workers_outlive_their_coordinator_and_keep_their_weights(launch, tmp_path, how):
    model = tiny.build("llama", tmp_path)
    options = {"tensor_parallel_size": 2, "cache_host_size": "1MB"}
    first = launch.coordinator(model, **options)
    for _ in range(2):
        launch.worker(first)
    first.wait_until_ready()
    expected = join_stream([first.generate(tiny.prompt(300), max_tokens=5, **SAMPLED)])
    pids = first.pids()
    first.stop(how)
    port = first.cluster_address.rsplit(":", 1)[1]
    second = launch.coordinator(model, cluster_port=port, **options)
    second.wait_until_ready()
    assert second.pids() == pids
    # The host tier goes with the weights.
    assert join_stream([second.generate(tiny.prompt(300), max_tokens=5, **SAMPLED)]) == expected
    assert second.status().host_hit_tokens == 256

    second.stop(how)
    third = launch.coordinator(model, cluster_port=port, **options | {"tensor_parallel_size": 3})
    launch.worker(third)
    third.wait_until_ready()
    # The ranks load other slices, and fetch their heads from the host tiers of the old ones.
    assert join_stream([third.generate(tiny.prompt(300), max_tokens=5, **SAMPLED)]) == expected
    assert third.status().peer_hit_tokens == 256


def test_a_coordinator_that_wakes_from_a_freeze_gets_its_workers_back(launch, long_llama):
    server = launch.coordinator(
        long_llama, tensor_parallel_size=2, heartbeat_timeout=1, **LONG_STREAMS
    )
    workers = [launch.worker(server) for _ in range(2)]
    server.wait_until_ready()
    stream = OpenStream(server)
    server.process.send_signal(signal.SIGSTOP)
    for worker in workers:
        worker.wait_for_log("lost the coordinator")
    server.process.send_signal(signal.SIGCONT)
    stream.check()
    assert set(server.pids()) == {worker.process.pid for worker in workers}


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_generate_goes_on_at_another_coordinator_that_shares_the_store(
    launch, long_llama, tmp_path, form
):
    servers = [launch.serve(long_llama, cache_store=tmp_path, **LONG_STREAMS) for _ in range(2)]
    words = [
        "generate",
        "hello",
        "--max-tokens",
        "9000",
        "--ignore-eos",
        "--temperature",
        "1",
        *form,
    ]
    command = [BINARY, *words, "--server", ",".join(server.address for server in servers)]
    with subprocess.Popen([*command, "--seed", "5"], stdout=subprocess.PIPE, text=True) as client:
        wait_for(lambda: servers[0].status().groups[0].ranks[0].store.saved >= 8)
        servers[0].stop(signal.SIGKILL)
        printed = client.stdout.read()
    assert client.returncode == 0
    assert 0 < servers[1].status().generated_tokens < 9000
    assert servers[1].status().groups[0].ranks[0].store.restored >= 1
    plain = servers[1].generate("hello", max_tokens=9000, ignore_eos=True, temperature=1, seed=5)
    text = json.loads(printed)["choices"][0]["text"] if form else printed.removesuffix("\n")
    assert text == plain.choices[0].text


def test_generate_waits_for_its_coordinator_to_come_back_with_the_seed_it_was_given(
    launch, long_llama
):
    first = launch.serve(long_llama, **LONG_STREAMS)
    words = ["generate", "hello", "--max-tokens", "9000", "--ignore-eos", "--temperature", "1"]
    with subprocess.Popen(
        [BINARY, *words, "--json", "--server", first.address], stdout=subprocess.PIPE
    ) as client:
        wait_for(lambda: first.status().generated_tokens > 1000)
        first.stop(signal.SIGKILL)
        second = launch.serve(long_llama, grpc_port=first.address.rsplit(":", 1)[1], **LONG_STREAMS)
        answer = json.load(client.stdout)
    assert 0 < second.status().generated_tokens < 9000
    plain = second.generate(
        "hello", max_tokens=9000, ignore_eos=True, temperature=1, seed=answer["seed"]
    )
    assert answer["choices"][0]["token_ids"] == list(plain.choices[0].token_ids)


def test_serve_replaces_a_rank_that_stays_frozen(launch, llama):
    server = launch.serve(llama, heartbeat_timeout=1)
    expected = join_stream([server.generate([1], max_tokens=9, **SAMPLED)])
    (frozen,) = server.pids()
    os.kill(frozen, signal.SIGSTOP)
    assert join_stream([server.generate([1], max_tokens=9, **SAMPLED)]) == expected
    assert not is_alive(frozen)
