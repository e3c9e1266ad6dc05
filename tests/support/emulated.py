"""Settings and requests for servers that run on emulated GPUs."""

import os

from support import tiny
from support.harness import outcome

EMULATED = {"SHARDWELL_CUDA_LIBRARY": os.environ["SHARDWELL_EMULATOR_LIBRARY"]}
NGRAM = '{"method":"ngram","num_speculative_tokens":3,"prompt_lookup_min":1,"adaptive":false}'
SMALL = {"max_num_batched_tokens": 256, "max_num_seqs": 8}
# Mean logprob errors. The faults of test_models.py cost over 0.1.
TOLERANCES = {"float16": 0.006, "bfloat16": 0.05}


def likeliest_gap(server, reference):
    """How far the server's greedy tokens fall below the reference's likeliest, at most."""
    prompt = tiny.prompt(20)
    tokens = list(server.generate(prompt, max_tokens=30, ignore_eos=True).choices[0].token_ids)
    scores = reference.score(prompt + tokens, top=1)[-30:]
    return max(s.top[0].logprob - s.chosen.logprob for s in scores)


REQUESTS = [
    (tiny.prompt(140), {}),
    (tiny.prompt(5) * 5, {"temperature": 0.2, "seed": 1, "frequency_penalty": 0.1}),
    (tiny.prompt(17, 1), {"temperature": 1.0, "seed": 2, "top_k": 20, "top_p": 0.9, "n": 2}),
]
FIELDS = {"max_tokens": 12, "ignore_eos": True, "logprobs": 1}


def alone(server):
    return [outcome(server.generate(p, **FIELDS | fields)) for p, fields in REQUESTS]


def together(server, **common):
    calls = [server.start(p, **FIELDS | fields | common) for p, fields in REQUESTS]
    return [outcome(call.result()) for call in calls]
