"""Prefill groups compute long prompts for the others, and change no token."""

import os
import signal
import threading

import pytest

from support import tiny
from support.emulated import EMULATED, SMALL
from support.harness import Launcher, join_stream, mtp_config, outcome, refusal, run, wait_for
from support.interceptor import Interceptor
from support.streams import SAMPLED

FIELDS = SAMPLED | {"max_tokens": 12}
PREFILL = {"data_parallel_size": 2, "prefill_groups": 1, "prefill_min_tokens": 128}


@pytest.mark.parametrize(
    ("name", "prefill_size", "size"),
    [
        ("llama", 3, 2),
        ("gemma4", 2, 1),
        ("glm4_moe", 1, 2),
        ("qwen3_5", 2, 1),
        ("deepseek_v32", 2, 1),
        ("glm5_next", 1, 2),
    ],
)
def test_every_cache_class_is_handed_off_between_sizes(launch, tmp_path, name, prefill_size, size):
    model = tiny.build(name, tmp_path)
    common = {"max_num_batched_tokens": 100}
    if name in ("glm4_moe", "qwen3_5"):
        common["speculative_config"] = mtp_config(2)
    sizes = {"tensor_parallel_size": size, "prefill_tensor_parallel_size": prefill_size}
    fleet, plain = launch.serve(model, **PREFILL | sizes | common), launch.serve(model, **common)
    for prompt, choices in ((tiny.prompt(100), 1), (tiny.prompt(400, 1), 2)):
        answer = fleet.generate(prompt, n=choices, **FIELDS)
        assert outcome(answer) == outcome(plain.generate(prompt, n=choices, **FIELDS))
        assert answer.usage.cached_tokens == answer.usage.inexact_tokens == 0

    status = fleet.status()
    assert [(g.prefills, g.size) for g in status.groups] == [(True, prefill_size), (False, size)]
    # The prefill group had the long prompt's three whole blocks and one token, and nothing else.
    assert [group.prompt_tokens for group in status.groups] == [385, 115]
    assert (status.handed_off_tokens, status.generated_tokens) == (384, 36)
    assert sum(rank.store.failed_fetches for rank in status.groups[1].ranks) == 0
    assert fleet.metrics()["shardwell_handed_off_tokens_total",] == 384
    printed = run("status", "--server", fleet.address).stdout
    assert "group 0 (prefill): ready" in printed
    assert "tokens handed off by prefill groups: 384" in printed


def test_emulated_gpus_hand_off(launch, llama):
    gpus = SMALL | {"env": EMULATED, "device": "cuda", "deterministic": True}
    fleet, plain = launch.serve(llama, **PREFILL | gpus), launch.serve(llama, **gpus)
    prompt = tiny.prompt(270)
    assert outcome(fleet.generate(prompt, **FIELDS)) == outcome(plain.generate(prompt, **FIELDS))
    assert fleet.status().handed_off_tokens == 256


def test_a_prefill_group_may_span_hosts_beside_groups_of_one_rank(launch, llama):
    fleet = launch.coordinator(llama, prefill_tensor_parallel_size=2, **PREFILL)
    for _ in range(3):
        launch.worker(fleet, no_shared_memory=True)
    fleet.wait_until_ready(groups=2)
    fleet.generate(tiny.prompt(300), max_tokens=1)
    assert fleet.status().handed_off_tokens == 256


def test_a_prompt_with_logprobs_is_computed_where_it_decodes(launch, llama):
    fleet = launch.serve(llama, **PREFILL)
    assert len(fleet.score(tiny.prompt(400))) == 399
    assert [group.prompt_tokens for group in fleet.status().groups] == [0, 400]


@pytest.fixture(scope="module")
def undisturbed(long_llama):
    """A prompt of 16 blocks and a bit, and what one plain group streams for it."""
    prompt = tiny.prompt(2100)
    with Launcher() as launcher:
        return prompt, join_stream(launcher.serve(long_llama).stream(prompt, **FIELDS))


def intercepted_fleet(launch, model, on_fetch):
    """Returns a server with two groups of two ranks. `on_fetch` sees the prefill group's shards."""
    server = launch.coordinator(
        model, tensor_parallel_size=2, kv_cache_memory_bytes="20MB", **PREFILL
    )
    for _ in range(2):
        launch.worker(launch.enter_context(Interceptor(server, on_fetch)))
    server.wait_until_ready()
    for _ in range(2):
        launch.worker(server)
    server.wait_until_ready(groups=2)
    return server


@pytest.mark.parametrize("group", [0, 1], ids=["prefill", "decode"])
def test_the_stream_goes_on_when_a_rank_is_killed_in_mid_transfer(
    launch, long_llama, undisturbed, group
):
    prompt, expected = undisturbed
    first = threading.Lock()

    def kill_at_the_fifth_block(request, _):
        if request.block.start == 4 * 128 and first.acquire(blocking=False):
            os.kill(victim, signal.SIGKILL)

    server = intercepted_fleet(launch, long_llama, kill_at_the_fifth_block)
    victim = server.pids(group)[1]
    assert join_stream(server.stream(prompt, **FIELDS)) == expected
    assert first.locked()
    wait_for(lambda: victim not in server.pids(group))


@pytest.mark.parametrize("place", [0.01, 0.5, 0.999], ids=["manifest", "arrays", "tokens"])
def test_a_block_that_is_damaged_on_the_way_is_computed(launch, long_llama, undisturbed, place):
    prompt, expected = undisturbed

    def flip_a_bit_of_the_fifth_block(request, shard):
        if request.block.start == 4 * 128:
            file = bytearray(shard.file)
            file[int(place * len(file))] ^= 1
            shard.file = bytes(file)

    server = intercepted_fleet(launch, long_llama, flip_a_bit_of_the_fifth_block)
    assert join_stream(server.stream(prompt, **FIELDS)) == expected
    status = server.status()
    assert status.handed_off_tokens == 4 * 128
    for rank in status.groups[1].ranks:
        assert rank.store.corrupt == rank.store.failed_fetches > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefill_groups": 1}, "--prefill-groups 1 leaves no group to decode"),
        ({"prefill_tensor_parallel_size": 2}, "needs --prefill-groups"),
        (PREFILL | {"prefill_tensor_parallel_size": 500}, "--prefill-tensor-parallel-size: "),
        (PREFILL | {"cache_host_size": 0}, "which --cache-host-size 0 turns off"),
        (PREFILL | {"no_enable_prefix_caching": True}, "--no-enable-prefix-caching turns off"),
        ({"max_data_parallel_size": 2}, "is for `shardwell coordinator`"),
    ],
)
def test_flags_that_cannot_work_are_refused_by_name(llama, options, message):
    assert message in refusal(llama, **options)
