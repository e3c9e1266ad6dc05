"""Real servers on the CUDA backend, with its kernels, cuBLASLt and NCCL emulated."""

import json
import os
import re
import signal
from pathlib import Path

import grpc
import numpy as np
import pytest

from support import tiny
from support.accuracy import change_tensors, score_real_model
from support.emulated import (
    EMULATED,
    FIELDS,
    NGRAM,
    SMALL,
    TOLERANCES,
    greedy_logprob_gap,
    run_alone,
    run_together,
)
from support.harness import (
    BINARY,
    PartlyReadStream,
    is_alive,
    join_stream,
    mtp_config,
    outcome,
    refusal,
    run,
)
from support.published import real_model
from support.replay import replay, without_bad_words
from support.same_tokens import assert_batches_drafts_and_the_store_agree


def serve(launch, model, **options):
    """Starts a server on emulated GPUs."""
    return launch.serve(model, env=EMULATED, **{"device": "cuda"} | SMALL | options)


def mean_error(server, name):
    """Returns the mean logprob error against the record of `name`, with every fast path on."""
    expected = tiny.record(name)["logprobs"]
    actual = [position.chosen.logprob for position in server.score(tiny.prompt(len(expected) + 1))]
    error = np.abs(np.array(actual) - expected).mean()
    print(f"mean error {error:.1e}")
    assert not server.status().groups[0].disabled_gpu_features
    return error


@pytest.mark.parametrize(
    ("name", "ranks", "dtype"),
    [
        ("llama", 2, "float16"),
        ("llama_biases_tied", 4, "float16"),
        ("llama_sharded_bf16", 1, "bfloat16"),
        ("mistral", 3, "float16"),
        ("qwen2_tied", 1, "float16"),
        ("qwen2_rope_scaling_type_yarn", 1, "float16"),
        ("qwen3", 2, "bfloat16"),
        ("qwen3_yarn_layer_types", 2, "float16"),
        ("gemma3_published", 2, "bfloat16"),
        ("gemma4", 4, "float16"),
        ("gemma4_own_values", 1, "float16"),
        ("qwen3_moe", 2, "float16"),
        ("glm4_moe_groups", 1, "float16"),
        ("qwen3_5_published", 4, "bfloat16"),
        ("qwen3_5_moe", 1, "float16"),
    ],
)
def test_tiny_checkpoint_matches_transformers(launch, tmp_path, name, ranks, dtype):
    server = serve(launch, tiny.build(name, tmp_path), tensor_parallel_size=ranks, dtype=dtype)
    assert mean_error(server, name) < TOLERANCES[dtype]


@pytest.mark.parametrize("deterministic", [None, "any-size"])
def test_whole_experts_match_transformers(launch, tmp_path, deterministic):
    options = {"tensor_parallel_size": 3, "enable_expert_parallel": True, "dtype": "float16"}
    model = tiny.build("glm4_moe_groups", tmp_path)
    server = serve(launch, model, deterministic=deterministic, **options)
    assert mean_error(server, "glm4_moe_groups") < TOLERANCES["float16"]


@pytest.mark.slow_to_emulate
def test_real_model_matches_transformers(launch):
    server = serve(
        launch, real_model(), tensor_parallel_size=2, deterministic=True, max_num_batched_tokens=64
    )
    agreement, error, positions = score_real_model(server, ["code"])
    print(f"{positions} positions: top token {agreement:.2%}, mean error {error:.4f}")
    assert not server.status().groups[0].disabled_gpu_features
    assert agreement >= 0.96
    assert error < 0.04


def test_two_ranks_generate_the_tokens_that_the_reference_backend_finds_likeliest(launch, llama):
    server = serve(launch, llama, tensor_parallel_size=2)
    assert greedy_logprob_gap(server, launch.serve(llama, device="reference")) < 0.02
    assert "warning" not in server.log
    assert re.search(r"captured [1-9]\d* graphs(.*\n)+.*ready: ", server.log)


@pytest.mark.parametrize("ranks", [1, 3])
def test_same_tokens_when_deterministic(launch, llama, tmp_path, ranks):
    options = {"tensor_parallel_size": ranks, "deterministic": True, "cache_store": tmp_path}
    options |= {"device": "cuda", "env": EMULATED} | SMALL
    assert_batches_drafts_and_the_store_agree(launch, llama, NGRAM, **options)


def test_token_masks_hold_while_drafts_are_verified(launch, llama):
    server = serve(launch, llama, deterministic=True, speculative_config=NGRAM)
    # The tiny tokenizer's ids 64 to 66 are the letters a to c.
    allowed, words, style = [64, 65, 66], [[64, 64], [65, 66, 65]], {"temperature": 1, "seed": 1}
    expected = replay(
        server, tiny.VOCAB, [1], lambda out: without_bad_words(allowed, out, words), 16, **style
    )
    rules = {"allowed_token_ids": allowed, "bad_words": ["aa", "bcb"]}
    assert server.generate([1], max_tokens=16, **rules | style).choices[0].token_ids == expected
    assert server.status().drafted_tokens > 0


@pytest.mark.parametrize(("name", "ranks"), [("glm4_moe", 2), ("gemma4", 1)])
def test_same_tokens_with_mtp_drafts(launch, tmp_path, name, ranks):
    model = tiny.build(name, tmp_path / "model")
    options = {"tensor_parallel_size": ranks, "deterministic": True, "cache_store": tmp_path}
    first = serve(launch, model, enforce_eager=True, **options)
    expected = run_alone(first)
    assert first.stop() == 0

    mtp_fields = (
        {}
        if name == "glm4_moe"
        else {"model": str(tiny.build_mtp_module(model, tmp_path / "mtp", range(0, 131, 2)))}
    )
    second = serve(
        launch,
        model,
        max_num_batched_tokens=37,
        speculative_config=mtp_config(3, **mtp_fields),
        **options,
    )
    assert run_together(second, cache_salt="cold") == expected
    assert run_together(second) == expected
    status = second.status()
    assert status.store_hit_tokens == 128
    assert status.drafted_tokens > 0
    assert "warning" not in second.log


def test_a_broken_token_leaves_nothing_behind_in_the_experts(launch, tmp_path):
    def spoil(tensors):
        tensors["model.embed_tokens.weight"][9] = np.nan

    change_tensors(tiny.build("qwen3_moe", tmp_path), spoil)
    server = serve(launch, tmp_path)
    before = outcome(server.generate([1, 3, 4], **FIELDS | {"max_tokens": 1}))
    with pytest.raises(grpc.RpcError):
        server.generate([9, 9, 9], max_tokens=1)
    assert outcome(server.generate([1, 3, 4], **FIELDS | {"max_tokens": 1})) == before


def test_the_emulator_gives_other_bits_in_a_batch_when_not_deterministic(launch, llama):
    """Otherwise the tests of the same tokens under --deterministic could not fail."""
    expected = run_alone(serve(launch, llama, tensor_parallel_size=3))
    assert (
        run_together(serve(launch, llama, tensor_parallel_size=3, max_num_batched_tokens=37))
        != expected
    )


def test_a_supervisor_runs_a_rank_on_each_gpu_and_replaces_the_faulty_one(launch, llama, tmp_path):
    """A rank whose GPU hangs still sends heartbeats, and one whose GPU has failed still answers."""
    server = launch.coordinator(
        llama,
        tensor_parallel_size=2,
        deterministic=True,
        step_timeout=40 if "SHARDWELL_SANITIZED" in os.environ else 10,
        **SMALL,
    )
    gpus = {"SHARDWELL_EMULATOR_GPUS": "2", "SHARDWELL_EMULATOR_FAULTS": str(tmp_path)}
    launch.worker(server, env=EMULATED | gpus)
    server.wait_until_ready()
    fields = {"max_tokens": 40, "ignore_eos": True, "temperature": 1, "seed": 3, "logprobs": 1}
    expected = join_stream(server.stream([1], **fields))
    for rank, fault, says in [
        (0, "kill", "is gone"),
        (1, "fail", "device is broken"),
        # The message is that of whichever side gives up first.
        (0, "hang", "(is stuck|could not be aborted)"),
        (1, "kill", "is gone"),
    ]:
        pids = server.pids()
        device = device_of(pids[rank])
        stream = PartlyReadStream(server.stream([1], **fields), messages=4)
        if fault == "kill":
            os.kill(pids[rank], signal.SIGKILL)
        else:
            (tmp_path / f"{fault}-{pids[rank]}").touch()
        # The first stream may have ended before the fault, so a second one is sent.
        assert stream.finish() == join_stream(server.stream([1], **fields)) == expected
        assert re.search(rf"rank {rank}, worker-\d+ \(pid {pids[rank]} .*{says}", server.log)
        assert not is_alive(pids[rank])
        assert (server.pids()[1 - rank], device_of(server.pids()[rank])) == (pids[1 - rank], device)


def test_steps_go_on_while_an_export_is_held_up_and_its_pages_are_not_reused(
    launch, llama, tmp_path
):
    env = EMULATED | {"SHARDWELL_EMULATOR_FAULTS": str(tmp_path)}
    options = {"device": "cuda", "deterministic": True, "tensor_parallel_size": 2} | SMALL
    options["cache_store"] = tmp_path / "store"
    page_bytes = launch.serve(llama, env=env, **options).status().groups[0].ranks[0].page_bytes
    server = launch.serve(llama, env=env, kv_cache_memory_bytes=14 * page_bytes, **options)
    hold = tmp_path / f"hold-pages-{server.pids()[1]}"
    hold.touch()
    expected = outcome(server.generate(tiny.prompt(140), **FIELDS))
    # Together, these requests go through the rest of the pool several times.
    for seed in range(1, 5):
        server.generate(tiny.prompt(60, seed), max_tokens=2)
    group = server.status().groups[0]
    assert (group.pool.held_pages, group.ranks[1].store.saved, group.epoch) == (8, 0, 1)
    hold.unlink()
    server.wait_until_idle()
    assert server.stop() == 0

    restored = launch.serve(llama, env=env, **options)
    assert outcome(restored.generate(tiny.prompt(140), **FIELDS)) == expected
    assert restored.status().store_hit_tokens == 128


def nccl_settings(log):
    """Returns each process's NCCL variables, which the emulator logs as NCCL does."""
    settings = {}
    for pid, name, value in re.findall(r"\[(\d+)\] NCCL INFO NCCL_(\w+)=(\S*)", log):
        settings.setdefault(pid, {})[name] = value
    return list(settings.values())


NCCL_INFO = EMULATED | {"NCCL_DEBUG": "INFO"}
ANYWHERE = {"DEBUG": "INFO", "COMM_BLOCKING": "0", "GRAPH_REGISTER": "0"}
ON_LOOPBACK = ANYWHERE | {"SOCKET_IFNAME": "lo", "IB_DISABLE": "1", "RAS_ENABLE": "0"}


def test_nccl_stays_on_loopback_and_never_blocks_but_takes_the_users_other_settings(launch, llama):
    env = NCCL_INFO | {"NCCL_COMM_BLOCKING": "1", "NCCL_RAS_ENABLE": "1"}
    server = launch.serve(llama, env=env, tensor_parallel_size=2, **SMALL)
    assert nccl_settings(server.log) == [ON_LOOPBACK | {"RAS_ENABLE": "1"}] * 2


def test_a_worker_whose_nccl_is_on_loopback_starts_again_to_reach_other_hosts(launch, llama):
    options = {"tensor_parallel_size": 2} | SMALL
    first = launch.coordinator(llama, **options)
    supervisor = launch.worker(first, env=NCCL_INFO | {"SHARDWELL_EMULATOR_GPUS": "2"})
    first.wait_until_ready()
    assert nccl_settings(supervisor.log) == [ON_LOOPBACK] * 2
    assert first.stop() == 0

    port = first.cluster_address.split(":")[1]
    second = launch.coordinator(llama, allow_remote_spares=True, cluster_port=port, **options)
    second.wait_until_ready()
    assert nccl_settings(supervisor.log)[2:] == [ANYWHERE] * 2
    assert "must start again to reach ranks on another" in second.log


def test_broken_peer_access_is_named_by_the_server_and_found_by_doctor(llama):
    env = EMULATED | {"SHARDWELL_EMULATOR_DEFECT": "peer-access:wrong"}
    env["SHARDWELL_EMULATOR_GPUS"] = "2"
    timeout = 60 if "SHARDWELL_SANITIZED" in os.environ else 6
    said = refusal(llama, env=env, tensor_parallel_size=2, step_timeout=timeout, **SMALL)
    assert re.search("joining the ranks took over .*NCCL_P2P_DISABLE=1", said)
    found = run("doctor", "--nccl-timeout", timeout, env=env).stdout
    assert re.search("FAIL +nccl +peer access .* works only with NCCL_P2P_DISABLE=1", found)
    found = run("doctor", env=env | {"NCCL_P2P_DISABLE": "1"}).stdout
    assert re.search("ok +nccl +a group of 2", found)


def test_doctor_names_a_collective_that_is_wrong():
    env = {"SHARDWELL_EMULATOR_DEFECT": "all-reduce:wrong:2", "SHARDWELL_EMULATOR_GPUS": "3"}
    found = run("doctor", env=EMULATED | env).stdout
    assert re.search("FAIL +nccl +it fails with and without .*GPU 2: nccl-all-reduce", found)


def device_of(pid):
    """Returns the --device of a worker process."""
    return re.search("--device\0(cuda:.)", Path(f"/proc/{pid}/cmdline").read_text())[1]


def test_the_pool_takes_what_the_utilization_leaves(launch, llama):
    pools = []
    for share in (0.5, 0.75):
        group = serve(launch, llama, gpu_memory_utilization=share).status().groups[0]
        pools.append(group.pool.total_pages * group.ranks[0].page_bytes)
    # The GPU has 4 GiB. 768 MiB are kept back, and the model's buffers take about 180.
    assert pools[1] - pools[0] == pytest.approx(2**30, abs=group.ranks[0].page_bytes)
    assert 2**31 - 1000 * 2**20 < pools[0] < 2**31 - 900 * 2**20


@pytest.mark.parametrize(
    ("env", "options", "says"),
    [
        (EMULATED, {}, r"device: cuda, 1 x emulated GPU.*\n(.*\n)*.*ready: .* x cuda-\d+-emulated"),
        (EMULATED, {"kv_cache_dtype": "float32"}, "device: cpu, since .*float32 was asked for"),
        (
            EMULATED | {"SHARDWELL_EMULATOR_GPUS": "0"},
            {},
            "device: cpu(-fast)?, since no GPU is visible",
        ),
        ({}, {}, "device: cpu(-fast)?, since (there is no NVIDIA driver|no GPU is visible)"),
    ],
)
def test_auto_says_what_it_chose_and_why(launch, llama, env, options, says):
    assert re.search(says, launch.serve(llama, env=env, **SMALL | options).log)


def test_a_model_that_overflows_float16_gets_bfloat16_and_refuses_float16(launch, tmp_path):
    model = tiny.build("gemma3", tmp_path)  # It is stored in float32.
    assert "-bfloat16" in serve(launch, model).status().groups[0].ranks[0].device
    assert "overflow float16 on a GPU; use --dtype bfloat16" in refusal(
        model, env=EMULATED, device="cuda", dtype="float16", **SMALL
    )


def memory(mebibytes):
    """Returns the environment that gives each emulated GPU this much memory."""
    return {"SHARDWELL_EMULATOR_MEMORY": str(int(mebibytes * 2**20))}


@pytest.mark.parametrize(
    ("env", "options", "says"),
    [
        (
            {"SHARDWELL_EMULATOR_GPUS": "1"},
            {"tensor_parallel_size": 2},
            "each of the 2 ranks and spares needs a GPU, and there are 1; ask",
        ),
        (
            {"SHARDWELL_EMULATOR_GPUS": "1"},
            {"tensor_parallel_size": 2, "device": "auto"},
            "and there are 1; ask",
        ),
        ({}, {"device": "cuda:4"}, "the visible GPUs are 0 to 3"),
        ({}, {"device": "cuda:-1"}, "is unknown; use auto"),
        ({}, {"dtype": "float32"}, "use a 16-bit type"),
        ({}, {"dtype": "bfloat16", "kv_cache_dtype": "float16"}, "must have one type; set --dtype"),
        ({}, {"gpu_memory_utilization": 1.5}, "must be above 0 and at most 1"),
        ({}, {"gpu_memory_utilization": 0.05}, "no GPU memory is left .* raise that flag"),
        (
            {},
            {"kv_cache_memory_bytes": "5GiB"},
            "the KV pool: out of GPU memory.*; lower --kv-cache",
        ),
        (memory(20), {}, "out of GPU memory.*; stop what else uses"),
        (memory(32.1), {}, "the weights: out of GPU memory.*; raise --tensor-parallel-size"),
        (memory(40), {}, "a step's buffers: out of GPU memory.*; lower --max-num-batched-tokens"),
        ({"SHARDWELL_CUDA_LIBRARY": "/nowhere.so"}, {}, "`tools/build --cuda` builds"),
        ({"SHARDWELL_CUDA_LIBRARY": __file__}, {}, "cannot load .*LD_LIBRARY_PATH"),
        ({"SHARDWELL_CUDA_LIBRARY": ""}, {}, "release 580 or later|no GPU is visible"),
        ({"TMPDIR": "/proc"}, {"tensor_parallel_size": 2}, "`shardwell doctor` tests NCCL"),
    ],
)
def test_a_failure_names_its_remedy(llama, env, options, says):
    assert re.search(
        says, refusal(llama, env=EMULATED | env, **{"device": "cuda"} | SMALL | options)
    )


def test_the_real_library_loads_and_asks_for_a_gpu(llama):
    library = {"SHARDWELL_CUDA_LIBRARY": str(Path(BINARY).with_name("libshardwell_cuda.so"))}
    said = refusal(llama, env=library, device="cuda")
    assert re.search("cudaGetDeviceCount.*release 580 or later|no GPU is visible", said)


def test_doctor():
    result = run("doctor", env=EMULATED | {"SHARDWELL_EMULATOR_GPUS": "3"})
    errors = re.findall(r"ok +kernels +(cpu|cuda)-\S+ is within (\S+)", result.stdout)
    assert [device for device, _ in errors] == ["cpu", "cuda", "cuda", "cuda"], result.stdout
    assert all(0 < float(error) < 0.1 for _, error in errors)
    assert re.search("ok +nccl +a group of 3", result.stdout)

    assert run("doctor").returncode == 0
    required = run("doctor", "--device", "cuda")
    assert required.returncode == 1
    assert re.search("FAIL +cuda +(there is no NVIDIA driver|no GPU is visible)", required.stdout)


def test_doctor_measures_the_limits_of_the_cpu():
    limits = json.loads(run("doctor", "--limits", "--threads", "1").stdout)
    assert set(limits) == {"read_bytes_per_second", "flops", "bf16_flops", "int8_ops"}
    assert all(0 <= value < 1e14 for value in limits.values())
    assert limits["read_bytes_per_second"] > 0 < limits["flops"]
