"""tools/stress and tools/compare-neighbours run, and the checks of a load notice what is wrong."""

import dataclasses
import os
import subprocess

import pytest

from bench import stress
from bench.load import loads, over_http, trial
from bench.load.answers import Reference, call_faults, log_faults
from bench.load.clients import TRANSPORTS, Call, Client, Request, Status
from bench.load.crowd import call_once
from bench.load.model import write_model
from bench.load.target import Target
from support.harness import BINARY, PATIENCE, ROOT, wait_for

SANITIZED = "SHARDWELL_SANITIZED" in os.environ


@pytest.fixture(scope="module")
def target():
    with Target(BINARY, scale=16, sanitized=SANITIZED) as target:
        yield target


def kinds(faults):
    return [fault.partition(":")[0] for fault in faults]


def test_a_seed_decides_the_rounds():
    def actions(seed, count):
        return [(planned, planned.load(scale=16)) for planned in stress.plan(seed, count)]

    assert actions(1, 7) == actions(1, 9)[:7] != actions(2, 7)
    rounds = stress.plan(1, 7)
    assert {name for planned in rounds for name, _ in planned.loads} == set(loads.LOADS)
    assert {planned.disturbance for planned in rounds} == set(stress.DISTURBANCES)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_damaged_stream_is_a_fault(target, transport):
    call = call_once(target, loads.bystander(transport))
    reference = Reference(target)

    def faults(**changes):
        return kinds(call_faults(dataclasses.replace(call, **changes), reference, excused=()))

    assert faults() == []
    other_prompt = dataclasses.replace(call.client.request, prompt="Tell me a tale")
    assert faults(client=Client(other_prompt, transport, stream=True)) == ["a wrong answer"]
    body = b"".join(call.received)
    short = [body.removesuffix(b"data: [DONE]\n\n")] if transport == "http" else call.received[:-1]
    assert faults(received=short) == ["a malformed answer"]
    assert faults(status=Status.BROKEN) == ["an undeserved end"]
    assert faults(status=Status.RESOURCE_EXHAUSTED) == ["a refusal of a request that was open"]


@pytest.mark.parametrize(
    ("seen", "logged", "expected"),
    [
        (Status.OK, [{"status": "OK"}], []),
        (Status.BROKEN, [{"status": "UNAVAILABLE", "cause": "cut"}], []),
        (Status.BROKEN, [{"status": "OK"}], ["a cut that is not logged as one"]),
        (Status.OK, [{"status": "CANCELLED"}], ["another status in the log"]),
        (Status.OK, [{"status": "OK"}] * 2, ["several log lines"]),
        (Status.OK, [], ["no log line"]),
        (Status.RESOURCE_EXHAUSTED, [], ["no log line", "unlogged refusals"]),
    ],
)
def test_a_log_that_contradicts_a_client_is_a_fault(seen, logged, expected):
    call = Call(Client(Request("a")), "id", seen, begun=True)
    lines = [line | {"request_id": "id"} for line in logged]
    assert kinds(log_faults([call], lines, complete=True)) == expected


def test_what_a_server_still_holds_is_a_fault(target, monkeypatch):
    monkeypatch.setattr(trial, "SETTLE_TIMEOUT", 0)
    with (
        trial.Trial(target, Reference(target), loads.Load()) as watched,
        # The trial does not know of this upload, so to it the upload's resources have leaked.
        over_http.open_socket(target.address("http")) as upload,
    ):
        upload.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 200000\r\n\r\n")
        upload.sendall(b" " * 100_000)
        wait_for(lambda: target.metrics()["request_memory_bytes"])
        faults = watched.finish()
    assert kinds(faults) == ["leaked descriptors", "a budget that is not given back"]


def run_tool(name, *words):
    """Runs a tool, which must pass, and returns what it printed."""
    command = [ROOT / "tools" / name, "--binary", BINARY, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(SANITIZED, reason="ASan cannot run under a data limit")
def test_a_kill_a_stop_and_a_cut_under_load():
    output = run_tool("stress", "--seed", 528, "--rounds", 3, "--scale", 16)
    assert all(f"; {event} at" in output for event in ("kill", "stop", "cut"))
    assert "no round had a fault" in output


def test_the_benchmark_of_neighbours(tmp_path):
    model = write_model(tmp_path, context=4096)
    words = ["--model", model, "--load-format", "dummy", "--rounds", 1, "--no-pinning"]
    alone, regex, oversized = run_tool("compare-neighbours", *words).splitlines()[-3:]
    assert alone.startswith("| alone |")
    assert "beside the regex" in regex and " %, " in regex
    assert "INVALID_ARGUMENT" in oversized
