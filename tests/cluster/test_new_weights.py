"""A running server takes new weights, sleeps, and forgets its cache.

A fresh server of the same checkpoint is the oracle: test_models.py compares that with transformers.
"""

import contextlib
import os
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import shardwell_pb2 as pb

from support import adapters, tiny
from support.accuracy import change_tensors
from support.emulated import EMULATED
from support.harness import PATIENCE, Launcher, PartlyReadStream, join_stream, outcome, wait_for
from support.stores import FIELDS, PROMPT, store_counters
from support.streams import LONG_STREAMS, SAMPLED

ADMIN = {"enable_admin_api": True}
TWO_RANKS = ADMIN | {"tensor_parallel_size": 2}
WEIGHTS = "model.safetensors"


def train(folder):
    """Changes each matrix of a checkpoint, and returns its folder."""

    def step(tensors):
        for name, tensor in tensors.items():
            if tensor.ndim == 2:
                tensor += tiny.weight("step" + name, tensor.shape) / 4

    change_tensors(folder, step)
    return folder


def update(server, folder, **fields):
    return server.http("/update_weights_from_disk", {"model_path": str(folder)} | fields)


def post(server, path):
    status, answer = server.http(path, b"")
    assert status == 200, answer


def ask(server, prompt=PROMPT, **fields):
    """Returns an answer's version of the weights, its number of cached tokens, and its bits."""
    answer = server.generate(prompt, **FIELDS | fields)
    return answer.weight_version, answer.usage.cached_tokens, outcome(answer)


def bits_of(folder, prompt=PROMPT, **options):
    with Launcher() as launch:
        return ask(launch.serve(folder, **options), prompt)[2]


@pytest.fixture(scope="module")
def new(llama, tmp_path_factory):
    """The tiny Llama after training, which no test may change."""
    return train(shutil.copytree(llama, tmp_path_factory.mktemp("new") / "model"))


@pytest.fixture(scope="module")
def bits(llama, new):
    """The answers to PROMPT of the old weights and of the new ones."""
    found = {"old": bits_of(llama), "new": bits_of(new)}
    assert found["old"] != found["new"]
    return found


@pytest.mark.parametrize(("name", "ranks"), [("llama", 3), ("gemma4", 1), ("qwen3_5", 2)])
def test_new_weights_serve_and_no_old_block_is_hit(launch, tmp_path, name, ranks):
    old, new = tiny.build(name, tmp_path / "old"), train(tiny.build(name, tmp_path / "new"))
    tiers = {"cache_store": tmp_path / "store", "cache_host_size": "32MB"}
    server = launch.serve(old, tensor_parallel_size=ranks, **ADMIN | tiers)
    assert ask(server) == ("0", 0, bits_of(old))
    pids = server.pids()
    status, answer = update(server, new)
    assert (status, answer["success"], answer["weight_version"]) == (200, True, "1")
    assert server.http("/ready")[0] == 200
    expected = bits_of(new)
    assert (ask(server), ask(server)) == (("1", 0, expected), ("1", 1024, expected))
    assert (server.pids(), server.status().recoveries) == (pids, 0)
    assert server.stop() == 0
    # Each checkpoint's blocks were stored under its own fingerprint.
    for folder in old, new:
        assert ask(launch.serve(folder, **tiers)) == ("0", 1024, bits_of(folder))


def test_a_folder_that_is_overwritten_in_place(launch, llama, new, bits, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    server = launch.serve(folder, cache_store=tmp_path / "store", **TWO_RANKS)
    ask(server)
    (folder / WEIGHTS).write_bytes((new / WEIGHTS).read_bytes()[:-1000])
    assert update(server, folder)[0] == 400
    assert ask(server) == ("0", 1024, bits["old"])
    (folder / WEIGHTS).write_bytes((new / WEIGHTS).read_bytes())
    assert update(server, folder, weight_version="step 5")[0] == 200
    assert ask(server) == ("step 5", 0, bits["new"])


def test_every_api_names_the_version(launch, llama, new, tmp_path):
    (tmp_path / "chat.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    server = launch.serve(llama, chat_template=tmp_path / "chat.jinja", **ADMIN)
    request = pb.UpdateWeightsRequest(model_path=str(new), weight_version="v7")
    assert server.admin.UpdateWeights(request, timeout=PATIENCE).weight_version == "v7"
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}
    for path, body in {
        "/v1/completions": {"prompt": "Hello"},
        "/v1/chat/completions": chat,
        "/v1/messages": chat,
        "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    }.items():
        assert server.http(path, body)[1]["weight_version"] == "v7", path
    with server.openai() as client:
        chunks = client.chat.completions.create(model=str(llama), stream=True, **chat)
        assert {chunk.weight_version for chunk in chunks} == {"v7"}
    assert {m.weight_version for m in server.stream("Hello", max_tokens=5, n=2)} == {"v7"}
    assert server.status().weight_version == "v7"


def test_bad_weights_leave_the_old_ones_serving(launch, llama, new, bits, tmp_path):
    server = launch.serve(llama, **TWO_RANKS)
    ask(server)
    folder, name = tmp_path / "bad", "model.layers.1.mlp.down_proj.weight"

    def spoil_last_value(tensors):
        tensors[name][-1, -1] = np.nan

    for cause, damage in [
        ("bad", lambda: shutil.rmtree(folder)),
        ("safetensors", lambda: (folder / WEIGHTS).unlink()),
        (WEIGHTS, lambda: os.truncate(folder / WEIGHTS, 50000)),
        (name, lambda: change_tensors(folder, lambda tensors: tensors.pop(name))),
        (name, lambda: change_tensors(folder, lambda t: t.update({name: t[name][:, :9].copy()}))),
        (name, lambda: change_tensors(folder, spoil_last_value)),
        ("config", lambda: tiny.build("qwen3", folder)),
        ("config", lambda: tiny.edit_json(folder / "config.json", rms_norm_eps=0.1)),
    ]:
        shutil.copytree(new, folder, dirs_exist_ok=True)
        damage()
        status, answer = update(server, folder)
        assert (status, answer["success"]) == (400, False), answer
        assert cause in answer["message"].replace(str(tmp_path), "")
        assert ask(server) == ("0", 1024, bits["old"])
    assert update(server, new)[0] == 200
    assert ask(server) == ("1", 0, bits["new"])


def test_weights_that_one_rank_lacks_change_no_rank(launch, llama, new, bits, tmp_path):
    # This path leads each process to its own working directory, as a host has its own disk.
    path = "/proc/self/cwd/checkpoint"
    with contextlib.chdir(tmp_path):
        server = launch.coordinator(llama, **TWO_RANKS)
        launch.worker(server)
    (tmp_path / "other").mkdir()
    with contextlib.chdir(tmp_path / "other"):
        launch.worker(server)
    server.wait_until_ready()
    ask(server)
    shutil.copytree(new, tmp_path / "checkpoint")
    assert update(server, path)[0] == 400
    assert ask(server) == ("0", 1024, bits["old"])
    # The second host's copy is out of date.
    shutil.copytree(llama, tmp_path / "other/checkpoint")
    assert update(server, path)[0] == 400
    assert ask(server) == ("0", 1024, bits["old"])
    shutil.copytree(new, tmp_path / "other/checkpoint", dirs_exist_ok=True)
    assert update(server, path)[0] == 200
    assert ask(server) == ("1", 0, bits["new"])


@pytest.mark.parametrize("groups", [1, 2])
def test_no_answer_mixes_two_versions_under_load(launch, llama, new, groups):
    fields = SAMPLED | {"max_tokens": 40, "n": 2}
    prompts = [tiny.prompt(150, seed) for seed in range(4)]
    folders = [llama, new]
    plain = [launch.serve(folder) for folder in folders]
    expected = [[join_stream(s.stream(prompt, **fields)) for prompt in prompts] for s in plain]
    server = launch.serve(llama, data_parallel_size=groups, max_num_seqs=4, **ADMIN)
    done, seen = threading.Event(), set()

    def keep_asking(index):
        try:
            while not done.is_set():
                messages = list(server.stream(prompts[index], **fields))
                (version,) = {int(message.weight_version) for message in messages}
                assert join_stream(messages) == expected[version % 2][index]
                seen.add(version)
        finally:
            done.set()

    with ThreadPoolExecutor(len(prompts)) as pool:
        clients = [pool.submit(keep_asking, index) for index in range(len(prompts))]
        try:
            for version in range(5):
                assert version == 0 or update(server, folders[version % 2])[0] == 200
                wait_for(lambda version=version: version in seen or done.is_set())
        finally:
            done.set()
        for client in clients:
            client.result()
    assert seen == set(range(5))


def test_an_open_stream_ends_on_the_old_weights_even_if_a_rank_dies(
    launch, long_llama, tmp_path, bits
):
    new = train(shutil.copytree(long_llama, tmp_path / "new"))
    server = launch.serve(long_llama, spares=1, **TWO_RANKS | LONG_STREAMS)
    server.wait_until_ready(spares=1)
    call = server.stream([1, 2, 3], **SAMPLED)
    stream = PartlyReadStream(call, 5)
    with ThreadPoolExecutor(1) as pool:
        try:
            updating = pool.submit(update, server, new)
            wait_for(lambda: server.status().updating_weights)
            assert update(server, new)[0] == 409
            os.kill(server.pids()[0], signal.SIGKILL)
            wait_for(lambda: server.status().resumed_tokens > 0)
            stream.messages += PartlyReadStream(call, server.status().generated_tokens).messages
            assert not updating.done()
        finally:
            call.cancel()
        assert updating.result()[0] == 200
    assert ask(server) == ("1", 0, bits["new"])
    assert {message.weight_version for message in stream.messages} == {"0"}
    (seen,) = join_stream(stream.messages).values()
    old = launch.serve(long_llama).generate([1, 2, 3], max_tokens=len(seen[0]), **SAMPLED)
    assert seen == join_stream([old])[0]


def test_spares_and_later_workers_get_the_new_weights(launch, llama, new, bits):
    server = launch.coordinator(llama, **TWO_RANKS)
    for _ in range(3):
        launch.worker(server)
    server.wait_until_ready(spares=1)
    assert update(server, new)[0] == 200
    for later in range(2):
        victim = server.pids()[later]
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda victim=victim: victim not in server.pids())
        if later:
            launch.worker(server)
        server.wait_until_ready()
        assert ask(server) == ("1", 0, bits["new"])


def test_a_server_of_dummy_weights_takes_real_ones_and_keeps_its_adapters(launch, llama, tmp_path):
    words = adapters.serving({"mine": adapters.build("llama", tmp_path)})
    server = launch.serve(llama, words=words, load_format="dummy", **TWO_RANKS)
    ask(server, model="mine")
    assert update(server, llama)[0] == 200
    assert ask(server, model="mine")[1:] == ask(launch.serve(llama, words=words), model="mine")[1:]


def test_sleep_train_update_and_wake(launch, llama, new, bits):
    server = launch.serve(llama, spares=1, **TWO_RANKS)
    ask(server)
    for _ in range(2):
        post(server, "/sleep")
        assert server.http("/is_sleeping") == (200, {"is_sleeping": True})
    assert (server.http("/health")[0], server.http("/ready")[0]) == (200, 503)
    status, answer = server.http("/v1/completions", {"prompt": "Hello"})
    assert status == 503 and "/wake_up" in answer["error"]["message"]
    for _ in range(2):
        post(server, "/wake_up")
        assert server.http("/is_sleeping") == (200, {"is_sleeping": False})
    assert ask(server)[::2] == ("0", bits["old"])

    assert server.admin.Sleep(pb.SleepRequest(), timeout=PATIENCE).sleeping
    assert update(server, new / "missing")[0] == 400
    assert update(server, new)[0] == 200
    assert server.status().sleeping
    assert server.admin.WakeUp(pb.WakeUpRequest(), timeout=PATIENCE).ready
    assert ask(server) == ("1", 0, bits["new"])


def test_a_sleeping_server_can_be_stopped_and_can_lose_a_worker(launch, llama, bits):
    server = launch.serve(llama, **TWO_RANKS)
    victim = server.pids()[0]
    post(server, "/sleep")
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{victim}").exists())
    post(server, "/wake_up")
    assert ask(server)[2] == bits["old"]
    post(server, "/sleep")
    assert server.stop() == 0


def resident_bytes(pid):
    return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.skipif("SHARDWELL_SANITIZED" in os.environ, reason="the sanitizer keeps freed memory")
def test_sleep_frees_the_weights_memory(launch, tmp_path):
    mlp = 200_000
    tiny.edit_json(tiny.build("llama", tmp_path) / "config.json", intermediate_size=mlp)
    server = launch.serve(tmp_path, load_format="dummy", max_num_batched_tokens=4, **ADMIN)
    (pid,) = server.pids()
    awake = resident_bytes(pid)
    post(server, "/sleep")
    assert awake - resident_bytes(pid) > 0.95 * (2 * 3 * 72 * mlp * 4)


def test_emulated_gpus_sleep_and_take_new_weights(launch, llama, new):
    gpus = {"env": EMULATED, "device": "cuda", "max_num_batched_tokens": 32, "max_num_seqs": 2}
    gpus |= {"deterministic": True, "tensor_parallel_size": 2}
    server, prompt = launch.serve(llama, **gpus | ADMIN), PROMPT[:20]
    before = ask(server, prompt)
    assert update(server, new)[0] == 200
    assert ask(server, prompt) == ("1", 0, bits_of(new, prompt, **gpus))
    post(server, "/sleep")
    assert update(server, llama)[0] == 200
    post(server, "/wake_up")
    assert ask(server, prompt) == ("2", *before[1:])


@pytest.mark.parametrize("name", ["llama", "qwen3_5"])
def test_after_a_reset_nothing_hits_in_any_tier(launch, tmp_path, name):
    tiers = {"cache_store": tmp_path / "store", "cache_host_size": "32MB"}
    server = launch.serve(tiny.build(name, tmp_path / "model"), **TWO_RANKS | tiers)
    cold = ask(server)
    wait_for(lambda: store_counters(server).saved >= 8)
    for reset in (
        lambda: post(server, "/reset_prefix_cache"),
        lambda: server.admin.ResetPrefixCache(pb.ResetPrefixCacheRequest(), timeout=PATIENCE),
    ):
        assert ask(server) == ("0", 1024, cold[2])
        reset()
        assert ask(server) == cold


def test_the_calls_need_the_flag(tiny_server, new):
    assert update(tiny_server, new)[0] == tiny_server.http("/is_sleeping")[0] == 403
    for path in "/sleep", "/wake_up", "/reset_prefix_cache":
        assert tiny_server.http(path, b"")[0] == 403
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        tiny_server.admin.Sleep(pb.SleepRequest(), timeout=PATIENCE)
