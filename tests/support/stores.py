"""What the tests of the store share."""

import json

import numpy as np
from safetensors import safe_open

from support import tiny
from support.harness import run

PROMPT = tiny.prompt(8 * 128 + 5)
FIELDS = {"max_tokens": 10, "logprobs": 2, "ignore_eos": True}


def once(launch, model, store, prompt=PROMPT, salt="", **options):
    """The response of a fresh server, which is then stopped."""
    server = launch.serve(model, cache_store=store, **{"tensor_parallel_size": 2} | options)
    response = server.generate(prompt, cache_salt=salt, **FIELDS)
    assert server.stop() == 0
    return response


def manifest_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["manifest"])


def shard(store, rank, block):
    (path,) = (
        path
        for path in store.rglob(f"*-rank{rank}-*")
        if manifest_of(path)["blocks"][0]["start"] == 128 * block
    )
    return path


def files(store):
    return sorted(path for path in store.rglob("*") if path.is_file())


def counters(server, rank=0):
    return server.status().groups[0].ranks[rank].store


def cache(*words, code=0, env=None):
    """What a `cache` command reports."""
    result = run("cache", *words, "--json", env=env)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def first_logprobs(response):
    return np.array([top.logprob for top in response.choices[0].logprobs[0].top])
