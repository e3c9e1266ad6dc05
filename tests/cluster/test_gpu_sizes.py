"""Groups of emulated GPUs shrink and grow. test_resize.py has more of this, on CPUs."""

import os
import signal

import pytest

from support.emulated import EMULATED

OPTIONS = {"device": "cuda", "max_num_batched_tokens": 8, "max_num_seqs": 2, "max_model_len": 10**4}
OPTIONS |= {"tensor_parallel_size": 2, "min_tensor_parallel_size": 1, "grow_delay": 0}
FIELDS = {"ignore_eos": True, "temperature": 1, "seed": 3}


@pytest.mark.parametrize("deterministic", [True, "any-size"])
def test_usage_says_whether_a_shrink_and_a_growth_changed_the_bits(
    launch, long_llama, deterministic
):
    """`serve` starts the lost worker again, so the group grows back by itself."""
    server = launch.serve(long_llama, env=EMULATED, deterministic=deterministic, **OPTIONS)
    stream = server.stream([1, 2, 3], **FIELDS)
    next(stream)
    os.kill(server.pids()[1], signal.SIGKILL)
    server.wait_for_log("(?s)shrinks to 1 of its 2 ranks.*grows to 2 of its 2 ranks.*is ready")
    made = server.status().generated_tokens
    usage = next(m.usage_so_far for m in stream if m.usage_so_far.completion_tokens > made)
    stream.cancel()
    assert usage.inexact_tokens == (0 if deterministic == "any-size" else 3)
    assert server.status().recoveries == 1
