"""A directory store: what is a hit, what is in a shard, and who may read it."""

import hashlib
import shutil
import signal
import struct

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from support import tiny
from support.harness import flags, outcome, wait_for
from support.stores import (
    PROMPT,
    cache_command,
    files,
    first_logprobs,
    generate_once,
    manifest_of,
    shard,
)


def test_a_restart_hits_every_whole_block(launch, llama, tmp_path):
    cold = generate_once(launch, llama, tmp_path)
    for prompt, cached in [(PROMPT, 1024), (PROMPT[:256], 255), (PROMPT[:300] + [0] * 300, 256)]:
        assert generate_once(launch, llama, tmp_path, prompt).usage.cached_tokens == cached
    assert cold.usage.cached_tokens == 0
    assert outcome(generate_once(launch, llama, tmp_path)) == outcome(cold)


def test_start_up_says_where_the_store_is_and_what_it_holds(launch, llama, tmp_path):
    server = launch.serve(
        llama, cache_store="", cache_store_size="1.5GiB", env={"XDG_CACHE_HOME": str(tmp_path)}
    )
    assert f"{tmp_path}/shardwell/store, capped at 1.5 GiB. It holds prompt tokens" in server.log
    server.generate(PROMPT, max_tokens=1)
    assert server.stop(signal.SIGINT) == 0
    assert len(list((tmp_path / "shardwell/store").rglob("*.safetensors"))) == 8


def test_sigterm_flushes_the_queued_saves(launch, llama, tmp_path):
    # Blocks of 16 MiB, all queued by the last step: writing them outlasts the signal's arrival.
    shutil.copy(llama / "config.json", tmp_path)
    tiny.edit_json(
        tmp_path / "config.json", num_hidden_layers=21, head_dim=256, num_attention_heads=3
    )
    options = {"load_format": "dummy", "kv_cache_dtype": "float32", "max_num_batched_tokens": 2048}
    server = launch.serve(tmp_path, cache_store=tmp_path / "store", **options)
    server.generate(PROMPT, max_tokens=1)
    assert server.stop() == 0
    assert len(list(tmp_path.rglob("*.safetensors"))) == 8
    shutil.rmtree(tmp_path / "store")


def key_field(tag, value):
    """Returns one field of the bytes that a block's key hashes, as the manual describes it."""
    return b"".join(struct.pack("<Q", len(part)) + part for part in (tag.encode(), value))


def test_stock_tools_read_a_shard_as_the_docs_describe_it(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path, salt="tenant")
    parent = ""
    for block in range(8):
        tokens = np.array(PROMPT[128 * block :][:128], "<i4").tobytes()
        fields = (
            key_field("parent", parent.encode())
            + key_field("salt", b"tenant")
            + key_field("tokens", tokens)
        )
        key = hashlib.sha256(fields).hexdigest()
        for rank in (0, 1):
            path = shard(tmp_path, rank, block)
            arrays, manifest = load_file(path), manifest_of(path)
            with safe_open(path, "numpy") as file:
                signed = file.metadata()["manifest"].encode() + tokens
                assert file.metadata()["manifest_sha256"] == hashlib.sha256(signed).hexdigest()
            assert (path.parent.name, manifest["parent_key"]) == (key, parent)
            assert arrays["token_ids"].tobytes() == tokens
            assert [entry["global_layer"] for entry in manifest["blocks"]] == [0, 1]
            for entry in manifest["blocks"]:
                keys, values = arrays[entry["first_array"]], arrays[entry["second_array"]]
                payload = keys.tobytes() + values.tobytes()
                assert hashlib.sha256(payload).hexdigest() == entry["payload_sha256"]
                assert len(payload) == entry["logical_bytes"]
                assert list(keys.shape) == entry["first_shape"] == [128, 2, 8]
                assert tmp_path / entry["shard"] == path
                assert (entry["rank"]["kv_head_start"], entry["rank"]["tp_size"]) == (rank, 2)
        parent = key


def test_stored_values_are_the_models_in_the_canonical_order(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path, kv_cache_dtype="float32")
    weights = load_file(llama / "model.safetensors")
    x = weights["model.embed_tokens.weight"][PROMPT[128:256]]
    x = (
        x
        / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-3)
        * weights["model.layers.0.input_layernorm.weight"]
    )
    values = (x @ weights["model.layers.0.self_attn.v_proj.weight"].T).reshape(128, 3, 8)
    np.testing.assert_allclose(
        load_file(shard(tmp_path, 1, 1))["layers.0.value"], values[:, 1:], atol=1e-5
    )


def test_the_lowest_rank_writes_a_replicated_kv_head(launch, llama, tmp_path):
    cold = generate_once(launch, llama, tmp_path, PROMPT[:130], tensor_parallel_size=5)
    names = sorted(path.name.rsplit("-", 1)[0] for path in tmp_path.rglob("*.safetensors"))
    assert names == [
        f"full-tp5-{x}" for x in ["rank0-h0-1", "rank1-h0-2", "rank2-h1-2", "rank3-h2-3"]
    ]
    warm = generate_once(launch, llama, tmp_path, PROMPT[:130], tensor_parallel_size=5)
    assert (warm.usage.cached_tokens, outcome(warm)) == (128, outcome(cold))


def change_one_weight(folder):
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(struct.pack("<f", 0.125))


def change_rope_theta(folder):
    tiny.edit_json(folder / "config.json", rope_parameters={"rope_theta": 10001})


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (change_one_weight, {}),
        (change_rope_theta, {}),
        (None, {"kv_cache_dtype": "bfloat16"}),
        (None, {"dtype": "float16"}),
        (None, {"load_format": "dummy"}),
        (None, {"salt": "other"}),
        (None, {"device": "reference"}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or " ".join(flags(**value or {})),
)
def test_anything_that_changes_the_bits_is_a_miss(launch, tmp_path, change, options):
    model = tiny.build("llama", tmp_path / "model")
    generate_once(launch, model, tmp_path / "store")
    assert generate_once(launch, model, tmp_path / "store").usage.cached_tokens == 1024
    if change:
        change(model)
    assert generate_once(launch, model, tmp_path / "store", **options).usage.cached_tokens == 0


def test_a_remembered_fingerprint_does_not_outlive_a_write(launch, tmp_path):
    model = tiny.build("llama", tmp_path / "model")
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    # A file is remembered only once it has been still for a moment.
    wait_for(
        lambda: (
            generate_once(launch, model, tmp_path / "store", env=env)
            and list(tmp_path.glob("shardwell/fingerprints/*-*"))
        )
    )
    change_one_weight(model)
    assert generate_once(launch, model, tmp_path / "store", env=env).usage.cached_tokens == 0


@pytest.mark.parametrize(("name", "ranks"), [("llama", 2), ("gemma4", 1)])
def test_a_store_of_format_version_1_opens(launch, tmp_path, name, ranks):
    """data/store_v1 is what these servers wrote, under that format. It must never be remade."""
    store = shutil.copytree(tiny.DATA / "store_v1", tmp_path / "store")
    assert cache_command("verify", store)["good"] == 6
    model = tiny.build(name, tmp_path / "model")
    prompt = PROMPT[: 128 * ranks + 5]
    # Other hosts and releases have other numerics ids.
    options = {"tensor_parallel_size": ranks, "cache_reuse": "any", "cache_store_max_age": 0}
    warm = generate_once(launch, model, store, prompt, "tenant", **options)
    assert warm.usage.cached_tokens == 128 * ranks
    assert ranks == 1 or warm.usage.inexact_tokens == 128 * ranks
    cold = generate_once(launch, model, "none", prompt, **options)
    np.testing.assert_allclose(first_logprobs(warm), first_logprobs(cold), atol=0.01)


@pytest.mark.parametrize(
    ("options", "modes"), [({}, {0o600, 0o700}), ({"cache_store_shared": True}, {0o660, 0o2770})]
)
def test_files_are_private_unless_shared(launch, llama, tmp_path, options, modes):
    generate_once(launch, llama, tmp_path / "store", salt="a secret", **options)
    assert {path.stat().st_mode & 0o7777 for path in tmp_path.rglob("*")} == modes
    assert not any(b"a secret" in path.read_bytes() for path in files(tmp_path))
