"""Settings and requests for servers that run on emulated GPUs."""

import os

import pytest

from support import tiny
from support.harness import outcome

# The environment in which a server's GPUs are emulated.
EMULATED = {"SHARDWELL_CUDA_LIBRARY": os.environ["SHARDWELL_EMULATOR_LIBRARY"]}
# A --speculative-config under which even a short prompt gets n-gram drafts.
NGRAM = '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"adaptive":false}'
# A rank runs its largest step as it starts, so these flags keep that short on the emulator.
SMALL = {"max_num_batched_tokens": 256, "max_num_seqs": 8}
# The mean logprob error that is allowed for each activation type. The faults that test_models.py
# plants cost over 0.1.
TOLERANCES = {"float16": 0.006, "bfloat16": 0.05}


def slow_case(*values):
    """Returns a case of a parametrised test that is left to tools/test --full."""
    return pytest.param(*values, marks=pytest.mark.slow_to_emulate)


def greedy_logprob_gap(server, reference):
    """Returns the most that a greedy token of `server` falls below `reference`'s likeliest.

    The gap is in logprob, as `reference` scores the tokens.
    """
    prompt = tiny.prompt(20)
    tokens = list(server.generate(prompt, max_tokens=30, ignore_eos=True).choices[0].token_ids)
    scores = reference.score(prompt + tokens, top=1)[-30:]
    return max(s.top[0].logprob - s.chosen.logprob for s in scores)


# A prompt that fills a block of the store, one that repeats itself, and one with two choices.
REQUESTS = [
    (tiny.prompt(140), {}),
    (tiny.prompt(5) * 5, {"temperature": 0.2, "seed": 1, "frequency_penalty": 0.1}),
    (tiny.prompt(17, 1), {"temperature": 1.0, "seed": 2, "top_k": 20, "top_p": 0.9, "n": 2}),
]
FIELDS = {"max_tokens": 12, "ignore_eos": True, "logprobs": 1}


def run_alone(server, **common):
    """Sends REQUESTS one after another, and returns their outcomes. `common` are further fields."""
    return [outcome(server.generate(p, **FIELDS | fields | common)) for p, fields in REQUESTS]


def run_together(server, **common):
    """Sends REQUESTS at once, and returns their outcomes. `common` are further fields."""
    calls = [server.start(p, **FIELDS | fields | common) for p, fields in REQUESTS]
    return [outcome(call.result()) for call in calls]
