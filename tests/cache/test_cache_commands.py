"""`cache ls`, `cache verify` and `cache gc`, and the same collection in a server."""

import os
import time

from support import tiny
from support.harness import run, wait_for
from support.stores import PROMPT, cache_command, files, generate_once, shard

DAY = 86400


def backdate(paths, seconds):
    """Sets the files' times to this many seconds ago."""
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def test_ls_counts_each_layout(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path)
    generate_once(launch, llama, tmp_path, PROMPT[:300], "other", tensor_parallel_size=1)
    listed = cache_command("ls", tmp_path, "--shards")
    rows = [(row["tp_size"], row["blocks"], row["shards"]) for row in listed["layouts"]]
    assert rows == [(1, 2, 2), (2, 8, 16)]
    sizes = {path: path.stat().st_size for path in files(tmp_path)}
    assert {tmp_path / file["path"]: file["bytes"] for file in listed["files"]} == sizes
    assert listed["bytes"] == sum(sizes.values())
    assert "18 shards" in run("cache", "ls", tmp_path).stdout


def test_verify_names_bad_shards_and_can_remove_them(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path)
    path = shard(tmp_path, 0, 3)
    renamed = path.rename(path.with_name(path.name.replace("h0-2", "h1-3")))
    result = run("cache", "verify", tmp_path)
    assert result.returncode == 1
    assert f"bad {renamed.relative_to(tmp_path)}: " in result.stdout
    assert "verifying: 1 of 16" in result.stderr
    assert renamed.exists()
    assert cache_command("verify", tmp_path, "--remove", code=1)["bad"][0]["removed"]
    assert cache_command("verify", tmp_path)["good"] == len(files(tmp_path)) == 15


def test_gc_keeps_a_prefix_that_was_hit_and_removes_later_blocks_first(launch, llama, tmp_path):
    other = tiny.prompt(1029, 1)
    generate_once(launch, llama, tmp_path)
    backdate(files(tmp_path), DAY)
    generate_once(launch, llama, tmp_path, other)
    generate_once(launch, llama, tmp_path)
    size = cache_command("ls", tmp_path)["bytes"] * 23 // 32
    assert (
        cache_command("gc", tmp_path, "--cache-store-size", size, "--dry-run")["removed_shards"]
        == 10
    )
    assert len(files(tmp_path)) == 32
    assert cache_command("gc", tmp_path, "--cache-store-size", size)["shards"] == 22
    assert generate_once(launch, llama, tmp_path).usage.cached_tokens == 1024
    assert generate_once(launch, llama, tmp_path, other).usage.cached_tokens == 384


def test_gc_deletes_only_what_is_provably_its_own(launch, llama, tmp_path):
    store, outside = tmp_path / "store", tmp_path / "outside"
    generate_once(launch, llama, store)
    generate_once(launch, llama, outside, salt="other")
    path, weights = shard(store, 0, 0), shard(store, 0, 1)
    weights.write_bytes((llama / "model.safetensors").read_bytes())
    abandoned, under_way = (path.with_name(path.name + ".tmp-" + x * 6) for x in "ab")
    users_files = [
        store / "notes.txt",
        path.with_name("model.safetensors"),
        path.with_name("x.tmp-aaaaaa"),
    ]
    for file in [abandoned, *users_files]:
        file.write_text("text")
    for folder in next(outside.iterdir()).iterdir():
        if not (link := path.parents[3] / folder.name).exists():
            link.symlink_to(folder)
    backdate(files(store) + files(outside), 2 * DAY)
    under_way.touch()

    assert cache_command("gc", store, "--cache-store-max-age", "3d")["removed_temporary_files"] == 1
    done = cache_command("gc", store, "--cache-store-max-age", "1d")
    assert (done["removed_shards"], done["left_alone"]) == (15, 1)
    assert files(store) == sorted([*users_files, weights, under_way])
    assert len(files(outside)) == 16


def test_an_idle_server_applies_the_age_limit(launch, llama, tmp_path):
    generate_once(launch, llama, tmp_path)
    backdate(files(tmp_path), 31 * DAY)
    launch.serve(llama, cache_store=tmp_path)
    wait_for(lambda: not any(tmp_path.iterdir()))


def test_mistakes_are_named(tmp_path):
    for words, code, message in [
        (["ls", tmp_path / "absent"], 1, "is not a directory"),
        (["ls", "gs://bucket"], 1, "give a directory, or s3://"),
        (["gc", tmp_path, "--cache-store-max-age", "soon"], 2, "--cache-store-max-age"),
        (["verify"], 2, "STORE"),
        (["tidy"], 2, "not expected: tidy"),
    ]:
        result = run("cache", *words)
        assert (result.returncode, message in result.stderr) == (code, True), result.stderr
