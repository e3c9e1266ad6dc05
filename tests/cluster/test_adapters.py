"""LoRA adapters come and go, are part of a block's identity, and outlive ranks."""

import os
import shutil
import signal

import grpc
import pytest
import shardwell_pb2 as pb

from support import adapters, tiny
from support.adapters import serving
from support.harness import PATIENCE, PartlyReadStream, join_stream, outcome, wait_for
from support.stores import FIELDS, PROMPT, store_counters
from support.streams import LONG_STREAMS, SAMPLED, OpenStream

ADMIN = {"enable_lora": True, "enable_admin_api": True}


@pytest.fixture
def two(tmp_path):
    """The folders of two adapters that differ only in their weights, by name."""
    return {name: adapters.build("llama", tmp_path / name, seed=name) for name in "ab"}


def load(server, name, folder, **fields):
    body = {"lora_name": name, "lora_path": str(folder)} | fields
    return server.http("/v1/load_lora_adapter", body)[0]


def ask(server, name):
    """Returns the number of PROMPT's tokens that were cached, and the answer's bits."""
    answer = server.generate(PROMPT, model=name, **FIELDS)
    return answer.usage.cached_tokens, outcome(answer)


def test_loading_listing_choosing_and_unloading_over_http(launch, llama, two):
    template = two["a"] / "chat.jinja"
    template.write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    server = launch.serve(llama, served_model_name="base", chat_template=template, **ADMIN)
    client = launch.enter_context(server.openai())
    assert load(server, "a", two["a"]) == 200
    assert load(server, "a", two["b"]) == load(server, "base", two["b"]) == 400
    assert [(m.id, m.parent) for m in client.models.list()] == [("base", None), ("a", "base")]
    assert client.models.retrieve("a").root == str(two["a"])

    def texts(model):
        common = {"model": model, "temperature": 0}
        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20}
        completion = client.completions.create(prompt="Hello", max_tokens=20, **common)
        reply = client.chat.completions.create(**chat | common)
        response = client.responses.create(input="Hello", max_output_tokens=20, **common)
        message = server.http("/v1/messages", chat | common)[1]
        assert {completion.model, reply.model, response.model, message["model"]} == {model}
        chats = reply.choices[0].message.content, response.output_text
        return {completion.choices[0].text, *chats, message["content"][0]["text"]}

    over_grpc = server.generate("Hello", model="a", max_tokens=20).choices[0].text
    assert texts("a") == {over_grpc} != texts("base")
    assert server.http("/v1/unload_lora_adapter", {"lora_name": "a"})[0] == 200
    assert server.http("/v1/unload_lora_adapter", {"lora_name": "a"})[0] == 404
    assert server.http("/v1/completions", {"model": "a", "prompt": "Hello"})[0] == 404
    assert [model.id for model in client.models.list()] == ["base"]


def test_the_same_over_grpc(launch, llama, two):
    server = launch.serve(llama, **ADMIN)

    def load(folder, **fields):
        request = pb.LoadLoraAdapterRequest(name="mine", path=str(folder), **fields)
        return server.admin.LoadLoraAdapter(request, timeout=PATIENCE)

    first, before = load(two["a"]), ask(server, "mine")
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        load(two["b"])
    second = load(two["b"], replace=True)
    assert (second.rank, len(second.digest)) == (16, 64) and first.digest != second.digest
    assert ask(server, "mine")[1] != before[1]
    # A request counts as open until just after its answer has been sent.
    wait_for(
        lambda: list(server.stub.GetModelInfo(pb.GetModelInfoRequest()).lora_adapters) == [second]
    )
    server.admin.UnloadLoraAdapter(pb.UnloadLoraAdapterRequest(name="mine"), timeout=PATIENCE)
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        ask(server, "mine")


def test_loading_needs_both_flags(launch, llama, two):
    assert load(launch.serve(llama, enable_lora=True), "a", two["a"]) == 403
    assert load(launch.serve(llama, enable_admin_api=True), "a", two["a"]) == 409


@pytest.mark.parametrize("base", ["llama", "gemma4", "qwen3_5"])
def test_a_replaced_adapter_gets_no_stale_hit_and_a_renamed_one_hits(launch, tmp_path, base):
    model, folder = tiny.build(base, tmp_path / "base"), tmp_path / "mine"
    tiers = {"cache_store": tmp_path / "store", "cache_host_size": "32MB", "max_loras": 1}
    server = launch.serve(model, tensor_parallel_size=2, **ADMIN | tiers)
    assert ask(server, "")[0] == 0
    answers = []
    for seed in "ab":
        assert load(server, "mine", adapters.build(base, folder, seed), load_inplace=True) == 200
        answers.append(ask(server, "mine"))
        assert answers[-1] == ask(launch.serve(model, words=serving({"new": folder})), "new")
        assert ask(server, "mine") == (1024, answers[-1][1])
    assert answers[0] != answers[1]
    assert load(server, "renamed", adapters.build(base, tmp_path / "renamed", "a")) == 200
    assert ask(server, "renamed") == (1024, answers[0][1])


def test_the_store_knows_an_adapter_by_its_content(launch, llama, two, tmp_path):
    def once(folder, name="mine", **options):
        words = serving({name: folder})
        server = launch.serve(llama, words=words, cache_store=tmp_path / "store", **options)
        answers = ask(server, name), ask(server, "")
        assert server.stop() == 0
        return answers

    (cached, bits), (base_cached, base_bits) = once(two["a"])
    assert cached == base_cached == 0
    assert once(two["a"], "other", tensor_parallel_size=2) == ((1024, bits), (1024, base_bits))
    assert once(two["b"])[0][0] == 0
    tiny.edit_json(two["a"] / "adapter_config.json", lora_alpha=31)
    assert once(two["a"])[0][0] == 0
    assert ask(launch.serve(llama, cache_store=tmp_path / "store"), "") == (1024, base_bits)


def test_the_host_tier_keeps_the_adapters_apart(launch, llama, two):
    pool = 70 * launch.serve(llama).status().groups[0].ranks[0].page_bytes
    tiers = {"kv_cache_memory_bytes": pool, "cache_host_size": "16MB"}
    server = launch.serve(llama, words=serving(two), max_num_batched_tokens=64, **tiers)
    cold = {name: ask(server, name) for name in ("a", "b", "")}
    for name, (cached, bits) in cold.items():
        assert (cached, ask(server, name)) == (0, (1024, bits))
    assert store_counters(server).host_hits > 0


def test_an_open_stream_keeps_its_adapter_through_a_replacement_and_a_kill(launch, long_llama, two):
    options = ADMIN | LONG_STREAMS | {"tensor_parallel_size": 2, "spares": 1, "max_loras": 2}
    server = launch.serve(long_llama, **options)
    server.wait_until_ready(spares=1)
    assert load(server, "mine", two["a"]) == 200
    call = server.stream([1, 2, 3], model="mine", **SAMPLED)
    stream = PartlyReadStream(call, 5)
    assert load(server, "mine", two["b"], load_inplace=True) == 200
    ask(server, "mine")
    assert server.http("/v1/unload_lora_adapter", {"lora_name": "mine"})[0] == 200
    os.kill(server.pids()[1], signal.SIGKILL)
    wait_for(lambda: server.status().resumed_tokens > 0)
    stream.messages += PartlyReadStream(call, server.status().generated_tokens + 20).messages
    call.cancel()
    (seen,) = join_stream(stream.messages).values()
    assert load(server, "old", two["a"]) == 200
    plain = server.generate([1, 2, 3], model="old", max_tokens=len(seen[0]), **SAMPLED)
    assert seen == join_stream([plain])[0]


@pytest.mark.parametrize("spare", [True, False], ids=["spare", "shrink"])
def test_streams_of_several_adapters_survive_a_killed_rank(launch, long_llama, two, spare):
    sizes = {"tensor_parallel_size": 2, "min_tensor_parallel_size": None if spare else 1}
    server = launch.coordinator(long_llama, words=serving(two), **sizes | LONG_STREAMS)
    victim, _ = launch.worker(server), launch.worker(server)
    server.wait_until_ready()
    # The ranks that come later cannot have the adapters from the disk.
    for folder in two.values():
        shutil.rmtree(folder)
    streams = [OpenStream(server, model=name) for name in ("a", "b", "")]
    victim.stop(signal.SIGKILL)
    if spare:
        launch.worker(server)
    for stream in streams:
        stream.check()
    assert len(server.pids()) == (2 if spare else 1)


def test_a_prefill_group_hands_an_adapters_blocks_off(launch, llama, two):
    groups = {"data_parallel_size": 2, "prefill_groups": 1, "prefill_min_tokens": 128}
    fleet = launch.serve(llama, words=serving(two), prefill_tensor_parallel_size=2, **groups)
    plain = launch.serve(llama, words=serving(two))
    fleet.wait_until_ready(groups=2)
    for name in ("a", "b", ""):
        assert ask(fleet, name) == ask(plain, name)
    assert fleet.status().handed_off_tokens == 3 * 1024


def test_an_adapter_of_many_chunks_arrives_whole(launch, slow_llama, tmp_path):
    folder = adapters.build("llama", tmp_path)
    adapters.widen_mlp(folder, 2**14)
    assert (folder / adapters.WEIGHTS_FILE).stat().st_size > 6 * 2**20
    words, fields = serving({"wide": folder}), FIELDS | {"model": "wide"}
    one, three = (launch.serve(slow_llama, words=words, tensor_parallel_size=n) for n in (1, 3))
    expected = outcome(one.generate([1, 2, 3], **fields))
    assert outcome(three.generate([1, 2, 3], **fields)) == expected
    assert outcome(one.generate([1, 2, 3], **FIELDS)) != expected
