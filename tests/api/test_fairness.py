"""One request does not hold up another. These tests check what ends first, and never a time."""

import itertools

import pytest

from support import tiny
from support.emulated import EMULATED, NGRAM
from support.harness import outcome, wait_for

SHORT = {"prompt": [5, 6, 7], "max_tokens": 4, "logprobs": 1, "ignore_eos": True}
ENDLESS = {"max_tokens": 50_000, "ignore_eos": True}


def test_a_short_request_ends_during_a_long_prefill(launch, long_llama):
    server = launch.serve(long_llama, max_num_batched_tokens=16, kv_cache_memory_bytes="200MB")
    alone = outcome(server.generate(**SHORT))
    long_one = server.start([9] * 100_000, max_tokens=1)
    wait_for(lambda: server.status().groups[0].running == 1)
    assert outcome(server.generate(**SHORT)) == alone
    assert not long_one.done()
    long_one.cancel()


def test_a_newcomer_gets_a_slot_from_many_choices_and_an_urgent_one_from_anyone(launch, long_llama):
    server = launch.serve(long_llama, max_num_seqs=4, kv_cache_memory_bytes="200MB")
    alone = outcome(server.generate(**SHORT))
    for preemptions, (count, choices, priority) in enumerate([(1, 128, 0), (4, 1, -1)], start=1):
        others = [server.start([9], n=choices, **ENDLESS) for _ in range(count)]
        wait_for(lambda: server.status().groups[0].running == 4)
        assert outcome(server.generate(**SHORT, priority=priority)) == alone
        assert server.status().preemptions == preemptions
        for other in others:
            assert other.cancel()
        server.wait_until_idle()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_costly_pattern_gives_the_tokens_of_a_cheap_one_for_the_same_texts(
    launch, tmp_path, device
):
    words = ["".join(word) for word in itertools.product("ab", repeat=8)]
    tiny.build_byte_model(tmp_path, words)
    options = {"load_format": "dummy", "max_num_batched_tokens": 16, "speculative_config": NGRAM}
    server = launch.serve(tmp_path, env=EMULATED, device=device, deterministic=True, **options)
    fields = {"temperature": 1, "seed": 1, "n": 2, "logprobs": 1, "max_tokens": 8}
    cheap, costly = (
        outcome(server.generate("aa", output_format={"regex": pattern}, **fields))
        for pattern in ("[ab]+", "(a*b*[ab]+){1,200}")
    )
    assert costly == cheap
