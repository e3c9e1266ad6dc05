"""How blocks move between the KV pool, the host tier and the store."""

import pytest

from support import tiny
from support.harness import outcome, run, wait_for
from support.stores import FIELDS, PROMPT, files, generate_once, store_counters


def serve_with_small_pool(launch, model, **options):
    """Starts a server whose pool holds only one prompt of PROMPT's length."""
    rank = launch.serve(model).status().groups[0].ranks[0]
    pool = 70 * rank.page_bytes + 20 * rank.window_page_bytes
    return launch.serve(model, kv_cache_memory_bytes=pool, max_num_batched_tokens=64, **options)


@pytest.mark.parametrize("name", ["llama", "gemma4"])
def test_what_leaves_the_pool_hits_in_the_host_tier_for_its_own_tenant(launch, tmp_path, name):
    server = serve_with_small_pool(launch, tiny.build(name, tmp_path), cache_host_size="16MB")
    cold = server.generate(PROMPT, cache_salt="a", **FIELDS)
    for salt in ("b", ""):
        assert server.generate(PROMPT, cache_salt=salt, **FIELDS).usage.cached_tokens == 0
    warm = server.generate(PROMPT, cache_salt="a", **FIELDS)
    assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    status = server.status()
    assert (status.host_hit_tokens, status.store_hit_tokens) == (1024, 0)


def test_the_host_tier_is_bounded_and_keeps_a_prefixs_first_blocks(launch, llama, tmp_path):
    block_bytes = 2 * 2 * 128 * 3 * 8 * 2
    server = serve_with_small_pool(
        launch, llama, cache_host_size=11 * block_bytes, cache_store=tmp_path
    )
    cold = server.generate(PROMPT, **FIELDS)
    server.generate(tiny.prompt(1100, 1), max_tokens=20)
    wait_for(lambda: store_counters(server).saved == 16)
    warm = server.generate(PROMPT, **FIELDS)
    assert (warm.usage.cached_tokens, outcome(warm)) == (1024, outcome(cold))
    assert 0 < store_counters(server).host_hits <= 3
    assert store_counters(server).restored == 8


def test_the_next_turn_of_a_chat_hits_the_last_reply(launch, llama, tmp_path):
    server = launch.serve(llama, cache_store=tmp_path, tensor_parallel_size=2)
    reply = server.generate(PROMPT[:50], max_tokens=340, ignore_eos=True).choices[0].token_ids
    assert server.stop() == 0
    turn = [*PROMPT[:50], *reply, *PROMPT[50:70]]
    warm = generate_once(launch, llama, tmp_path, turn)
    assert warm.usage.cached_tokens == 384
    assert outcome(warm) == outcome(generate_once(launch, llama, "none", turn))


def test_requests_for_one_prefix_share_one_computation_and_one_restore(launch, llama, tmp_path):
    for cached, restored in [([0] + [1024] * 7, 0), ([1024] * 8, 8)]:
        server = launch.serve(llama, cache_store=tmp_path, max_num_batched_tokens=4096)
        calls = [server.start([*PROMPT, last], **FIELDS) for last in range(8)]
        assert sorted(call.result().usage.cached_tokens for call in calls) == cached
        assert store_counters(server).restored == restored
        assert server.stop() == 0


def test_a_queued_requests_blocks_are_read_while_it_waits(launch, llama, tmp_path):
    """Two ranks wrote the blocks, so the one rank here joins them as it prefetches."""
    cold = generate_once(launch, llama, tmp_path)
    stored = sum(path.stat().st_size for path in files(tmp_path))
    server = launch.serve(llama, cache_store=tmp_path, max_num_seqs=1)
    ahead = server.stream([1, 2], max_tokens=1500, n=15, temperature=1, ignore_eos=True)
    next(ahead)
    call = server.start(PROMPT, **FIELDS)
    wait_for(lambda: store_counters(server).prefetched == 8)
    ahead.cancel()
    assert (call.result().usage.cached_tokens, outcome(call.result())) == (1024, outcome(cold))
    assert store_counters(server).read_bytes == stored


def test_a_limited_rate_writes_the_first_block_first_and_a_stop_flushes_the_rest(
    launch, llama, tmp_path
):
    server = launch.serve(llama, cache_store=tmp_path, cache_store_write_rate=1)
    server.generate(PROMPT, **FIELDS)
    wait_for(lambda: store_counters(server).saved == 1)
    assert [path.parts[-3] for path in files(tmp_path)] == ["root"]
    assert server.stop() == 0
    assert len(files(tmp_path)) == 8


def test_a_block_that_leaves_the_store_while_the_pool_hits_it_is_saved_again(
    launch, llama, tmp_path
):
    server = launch.serve(llama, cache_store=tmp_path, cache_store_max_age="10s")
    server.generate(PROMPT, max_tokens=1)
    wait_for(lambda: store_counters(server).saved == 8)
    (first_shard,) = tmp_path.glob("*/*/root/*/*")
    first_shard.unlink()
    wait_for(lambda: server.generate(PROMPT, max_tokens=1) and first_shard.exists())


def test_status_shows_hits_misses_bytes_and_latency(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path, PROMPT[:300], tensor_parallel_size=1)
    before = sum(path.stat().st_size for path in files(tmp_path))
    server = launch.serve(llama, cache_store=tmp_path)
    server.generate(PROMPT, **FIELDS)
    wait_for(lambda: store_counters(server).saved == 6)
    seen = store_counters(server)
    assert (seen.restored, seen.missed, seen.restores, seen.read_bytes) == (2, 6, 1, before)
    assert seen.written_bytes == sum(path.stat().st_size for path in files(tmp_path)) - before
    assert min(seen.restore_seconds, seen.save_seconds) > 0
    shown = run("status", "--server", server.address).stdout
    for text in ("2 restored", "1 absent, 0 corrupt", "6 saved", "24.9% the store"):
        assert text in shown
