"""Ranks fetch blocks from one another, as groups come and go with their workers."""

import grpc
import pytest
import shardwell_pb2 as pb
from safetensors.numpy import load

from support import tiny
from support.harness import PATIENCE, PartlyReadStream, outcome, wait_for
from support.interceptor import Interceptor
from support.streams import LONG_STREAMS, SAMPLED, OpenStream

PROMPT = tiny.prompt(1100)
FIELDS = SAMPLED | {"max_tokens": 8}


def busy_group_and_newcomer(launch, model, on_fetch, **options):
    """Returns a server whose group 0 has PROMPT and is full, and whose group 1 is new.

    Also returns the answer for PROMPT, and the Interceptor of group 0.
    """
    flags = {"max_data_parallel_size": 2, "max_num_seqs": 1, "kv_cache_memory_bytes": "200MB"}
    server = launch.coordinator(model, **flags | options)
    interceptor = launch.enter_context(Interceptor(server, on_fetch))
    launch.worker(interceptor)
    server.wait_until_ready()
    expected = outcome(server.generate(PROMPT, **FIELDS))
    stream = server.stream([1], ignore_eos=True)
    PartlyReadStream(stream)
    launch.worker(server)
    server.wait_until_ready(groups=2)
    launch.callback(stream.cancel)
    return server, expected, interceptor


def test_a_group_takes_a_prefix_from_another_as_shards(launch, slow_llama):
    seen = []
    server, expected, interceptor = busy_group_and_newcomer(
        launch, slow_llama, lambda request, shard: seen.append((request, shard.file))
    )
    answer = server.generate(PROMPT, **FIELDS)
    assert (outcome(answer), answer.usage.cached_tokens) == (expected, 1024)
    status = server.status()
    assert (status.peer_hit_tokens, status.host_hit_tokens, status.store_hit_tokens) == (1024, 0, 0)
    store = status.groups[1].ranks[0].store
    assert (store.peer_hits, store.fetched_bytes) == (8, sum(len(file) for _, file in seen))
    for request, file in seen:
        assert list(load(file)["token_ids"]) == PROMPT[request.block.start :][:128]

    # Knowing a block's key is not enough to read it, and a request is checked like any input.
    request = seen[0][0]
    for change, code in (
        ({"secret": "0" * 32}, grpc.StatusCode.UNAUTHENTICATED),
        ({"tier": 99}, grpc.StatusCode.NOT_FOUND),
        ({"cache_class": 99}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"block": {"pool": 99}}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"block": {"tokens": [1]}}, grpc.StatusCode.INVALID_ARGUMENT),
        ({"block": {"key": "f" * 64}}, grpc.StatusCode.NOT_FOUND),
    ):
        changed = type(request)()
        changed.MergeFrom(request)
        changed.MergeFrom(type(request)(**change))
        with pytest.raises(grpc.RpcError) as refused:
            interceptor.blocks.Fetch(changed, timeout=PATIENCE)
        assert refused.value.code() == code, change


def test_a_shard_of_another_block_is_refused_and_the_store_is_next(launch, slow_llama, tmp_path):
    files = []

    def answer_with_the_first_shard(_, shard):
        files.append(shard.file)
        shard.file = files[0]

    server, expected, _ = busy_group_and_newcomer(
        launch, slow_llama, answer_with_the_first_shard, cache_store=tmp_path
    )
    wait_for(lambda: server.status().groups[0].ranks[0].store.saved >= 8)
    assert outcome(server.generate(PROMPT, **FIELDS)) == expected
    status = server.status()
    assert (status.peer_hit_tokens, status.store_hit_tokens) == (128, 896)
    assert status.groups[1].ranks[0].store.corrupt == 7


def test_groups_follow_their_workers_and_a_drain_recomputes_under_a_block(
    launch, slow_llama, tmp_path
):
    (tmp_path / "token").write_text("a token of thirty-two characters")
    trust = {"cluster_token_file": tmp_path / "token"}
    server = launch.coordinator(slow_llama, max_data_parallel_size=2, **LONG_STREAMS | trust)
    first = launch.worker(server, **trust)
    server.wait_until_ready()
    stream = OpenStream(server, PROMPT)
    launch.worker(server, **trust)
    server.wait_until_ready(groups=2)

    assert first.stop() == 0
    stream.check()
    status = server.status()
    assert [group.state for group in status.groups] == ["removed", "ready"]
    assert status.recomputed_tokens <= 128 < 1100 < status.resumed_tokens
    assert status.recoveries == 0

    for _ in range(2):
        launch.worker(server, **trust)
    server.wait_until_ready(groups=2, spares=1)


def test_a_successor_takes_the_blocks_of_the_rank_that_leaves(launch, slow_llama):
    server = launch.coordinator(slow_llama, **LONG_STREAMS)
    first = launch.worker(server)
    server.wait_until_ready()
    stream = OpenStream(server, PROMPT)
    launch.worker(server)
    server.wait_until_ready(spares=1)
    assert first.stop() == 0
    stream.check()
    # The last whole block may have been waiting for a step to save it.
    assert server.status().recomputed_tokens <= 2 * 128


def test_a_resize_with_no_store_recomputes_almost_nothing(launch, slow_llama):
    server = launch.serve(
        slow_llama, tensor_parallel_size=2, spares=1, enable_admin_api=True, **LONG_STREAMS
    )
    stream = OpenStream(server, PROMPT)
    server.admin.Resize(pb.ResizeRequest(tensor_parallel_size=3), timeout=PATIENCE)
    stream.check()
    status = server.status()
    assert status.groups[0].size == 3
    assert status.recomputed_tokens <= 2 * 128 < 1100 < status.resumed_tokens
