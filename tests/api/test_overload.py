"""Under tight limits, no load kills the server, leaks, or changes another client's answer.

The loads and the memory budget are scaled down, unless $LOAD_SCALE is 1, as in `tools/test --full`.
"""

import dataclasses
import os

import pytest

from bench.load import loads
from bench.load.answers import Reference, call_faults
from bench.load.clients import TRANSPORTS, Client, Request, Status
from bench.load.crowd import call_once
from bench.load.model import digits
from bench.load.target import DATA_LIMIT, MIB, Target
from bench.load.trial import Trial, summarize
from support.harness import BINARY

SCALE = int(os.environ.get("LOAD_SCALE", "16"))
SANITIZED = "SHARDWELL_SANITIZED" in os.environ


@pytest.fixture(scope="module")
def reference():
    with Target(BINARY, SCALE, SANITIZED) as undisturbed:
        yield Reference(undisturbed)


@pytest.fixture
def target():
    with Target(BINARY, SCALE, SANITIZED) as target:
        yield target
        target.server.process.terminate()
        assert target.wait_for_exit() == 0, target.server.log[-4000:]


def withstand(target, reference, load):
    """Runs a load, which must cause no fault. Returns the calls of its own clients."""
    with Trial(target, reference, load) as trial:
        faults = trial.finish()
    assert not faults, summarize(faults)
    peak = target.memory("VmHWM") // MIB
    print(f"{trial.summary()}; {trial.most_charged // MIB} MiB charged, {peak} MiB resident")
    for bystander in trial.crowd.bystanders:
        assert any(call.status == Status.OK for call in bystander.calls)
    return [call for caller in trial.crowd.callers for call in caller.calls]


@pytest.mark.skipif(SANITIZED, reason="ASan cannot run under a data limit")
def test_the_default_budget_respects_the_data_limit():
    with Target(BINARY, scale=1) as target:
        assert 0 < target.metrics()["request_memory_limit_bytes"] <= DATA_LIMIT // 4


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", loads.LOADS)
def test_a_load_alone(target, reference, name, transport):
    calls = withstand(target, reference, loads.LOADS[name](transport, SCALE))
    # A server that refused everything would pass the other checks.
    assert any(call.status in call.client.deserves for call in calls)


def test_all_loads_at_once(target, reference):
    every_load = (make(way, SCALE) for make in loads.LOADS.values() for way in TRANSPORTS)
    calls = withstand(target, reference, sum(every_load, loads.Load()))
    assert {Status.OK, Status.RESOURCE_EXHAUSTED} <= {call.status for call in calls}


LARGEST = {
    "chat": loads.logprobs_request(1488 // SCALE),
    "scored prompt": Request(
        digits(loads.LONG_PROMPT_TOKENS // SCALE), max_tokens=0, logprobs=20, echo=True
    ),
    "echoed choices": Request(digits(1487 // SCALE), n=128, max_tokens=1, logprobs=20, echo=True),
}


@pytest.mark.skipif(SANITIZED, reason="ASan holds on to freed memory")
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("name", "transport"),
    # A gRPC answer has a prompt's logprobs only once, however many choices it has.
    [(n, t) for n in LARGEST for t in TRANSPORTS if (n, t) != ("echoed choices", "grpc")],
)
def test_the_largest_requests_need_at_most_three_times_their_answers(
    target, reference, name, transport, stream
):
    # The first request of a transport starts threads, which are no cost of the large one.
    call_once(target, loads.bystander(transport))
    before = target.memory("VmRSS")
    call = call_once(target, Client(LARGEST[name], transport, stream))
    assert not list(call_faults(call, reference, excused=()))
    growth, size = target.memory("VmHWM") - before, sum(map(len, call.received))
    print(f"{growth / MIB:.1f} MiB for an answer of {size / MIB:.1f} MiB")
    assert growth <= 3 * size


def test_the_largest_answer_agrees_with_small_ones(reference):
    """The tests above compare with the same large request, so this one checks that answer."""
    request = LARGEST["chat"]
    answer = reference.answer(request)
    assert sorted(answer) == list(range(128))
    assert len({choice.text for choice in answer.values()}) == 128
    assert {(len(c.tokens), c.positions) for c in answer.values()} == {(request.max_tokens,) * 2}
    # A choice's tokens depend on the seed and its index, and not on the number of choices.
    few = reference.answer(dataclasses.replace(request, n=3))
    assert [answer[index] for index in range(3)] == [few[index] for index in range(3)]
    plain = reference.answer(dataclasses.replace(request, logprobs=None))
    assert [answer[index].tokens for index in range(128)] == [plain[i].tokens for i in range(128)]
