"""What the tests of the store share."""

import json
import shutil

import numpy as np
from safetensors import safe_open

from support import tiny
from support.harness import run

# A prompt of eight whole blocks and five more tokens.
PROMPT = tiny.prompt(8 * 128 + 5)
FIELDS = {"max_tokens": 10, "logprobs": 2, "ignore_eos": True}


def generate_once(launch, model, store, prompt=PROMPT, salt="", **options):
    """Starts a server on `store`, sends one request, stops it, and returns the response.

    The server has two ranks unless `options` say otherwise. Stopping it flushes its saves.
    """
    server = launch.serve(model, cache_store=store, **{"tensor_parallel_size": 2} | options)
    response = server.generate(prompt, cache_salt=salt, **FIELDS)
    assert server.stop() == 0
    return response


def manifest_of(path):
    """Returns the manifest in a shard's metadata."""
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["manifest"])


def shard(store, rank, block):
    """Returns the path of one rank's shard of the block with this index."""
    (path,) = (
        path
        for path in store.rglob(f"*-rank{rank}-*")
        if manifest_of(path)["blocks"][0]["start"] == 128 * block
    )
    return path


def files(store):
    """Returns every file in a store, sorted."""
    return sorted(path for path in store.rglob("*") if path.is_file())


def store_counters(server, rank=0):
    """Returns one rank's counters of the store."""
    return server.status().groups[0].ranks[rank].store


def cache_command(*words, code=0, env=None):
    """Runs `shardwell cache`, which must exit with `code`, and returns its JSON report."""
    result = run("cache", *words, "--json", env=env)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def first_logprobs(response):
    """Returns the top logprobs of a response's first token."""
    return np.array([top.logprob for top in response.choices[0].logprobs[0].top])


def assert_an_old_store_opens(launch, folder, version, model_name, blocks, ranks):
    """Reads data/store_vVERSION, which two ranks wrote under that format. Never remake one."""
    store = shutil.copytree(tiny.DATA / f"store_v{version}", folder / "store")
    assert cache_command("verify", store)["good"] == 4
    model, prompt = tiny.build(model_name, folder / "model"), PROMPT[: 128 * blocks + 5]
    # Other hosts and releases have other numerics ids.
    options = {"tensor_parallel_size": ranks, "cache_reuse": "any", "cache_store_max_age": 0}
    warm = generate_once(launch, model, store, prompt, "tenant", **options)
    assert warm.usage.cached_tokens == 128 * blocks
    cold = generate_once(launch, model, "none", prompt, **options)
    np.testing.assert_allclose(first_logprobs(warm), first_logprobs(cold), atol=0.01)
