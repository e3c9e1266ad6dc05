"""The chart's pods, made by a real control plane and run as local processes."""

import contextlib
import itertools
import json
import signal
import socket
import threading

import pytest

from support import manual, s3, tiny
from support.control_plane import PAGE
from support.deployed import Api, install, start
from support.harness import PATIENCE, PartlyReadStream, join_stream, wait_for

SAMPLED = {"ignore_eos": True, "temperature": 1, "seed": 7, "logprobs": 1}


def check_against_a_plain_run(api, messages):
    """Checks a stream's tokens and logprobs against an undisturbed request's.

    The text is not compared, since a stream that is cut within a character has held that back.
    """
    tokens, _, logprobs = join_stream(messages)[0]
    plain = api.generate([1, 2, 3], max_tokens=len(tokens), **SAMPLED)
    assert (tokens, logprobs) == join_stream([plain])[0][::2]


@contextlib.contextmanager
def stream_that_must_resume(api):
    """Opens a stream, and yields the status of its group for the test to inject a fault.

    On leaving, the stream must resume and give a plain run's tokens.
    """
    call = api.stream([1, 2, 3], **SAMPLED)
    messages = PartlyReadStream(call, 3).messages
    before = api.status()
    yield next(group for group in before.groups if group.running)
    wait_for(lambda: api.status().resumed_tokens > before.resumed_tokens)
    made = api.status().generated_tokens - before.generated_tokens
    messages += itertools.islice(call, made + 10)
    call.cancel()
    check_against_a_plain_run(api, messages)


def pod_of(node, worker):
    return next(pod for pod in node.pods if pod.name == worker.host)


def chat_as_the_manual_does(node):
    """Runs the manual's curl command, with the right key and a wrong one. Returns the model."""
    address = "{}:{}".format(*node.endpoint("shardwell", "http"))
    command = manual.block(PAGE, "curl").replace("localhost:8000", address)
    answer = json.loads(node.client.run(command))
    assert answer["usage"]["completion_tokens"] > 0
    refusal = node.client.run(command.replace("$key", "wrong"))
    assert json.loads(refusal)["error"]["code"] == 401
    return answer["model"]


def test_the_trial_from_plain_manifests_with_a_slow_download(node, any_hub, launch):
    for step in ("deploy/namespace.yaml", "cluster-token", "deploy/manifests"):
        node.client.run_manual_block(step)
    node.callback(node.client.run, "kubectl delete -f deploy/manifests/cpu-trial.yaml")
    any_hub.gate = threading.Event()
    node.callback(any_hub.gate.set)
    pods = node.sync()
    assert {pod.container["image"].split("/")[0] for pod in pods} == {"registry.example"}
    wait_for(lambda: any(on_cdn for _, _, on_cdn, _ in any_hub.requests))
    for pod in pods:
        assert pod.passes("startup") and pod.passes("liveness") and not pod.passes("readiness")
    any_hub.gate.set()
    node.wait_until_ready()
    assert chat_as_the_manual_does(node) == "HuggingFaceTB/SmolLM2-135M-Instruct"
    plain = launch.serve(any_hub.folder, tensor_parallel_size=2)
    answers = [s.generate("Hello", max_tokens=20, **SAMPLED) for s in (Api(node), plain)]
    assert join_stream(answers[:1]) == join_stream(answers[1:])
    assert all(json.loads(line)["message"] for pod in pods for line in pod.log.splitlines())


def test_a_dead_rank_is_replaced_inside_a_living_pod(node):
    install(node, "cpu-trial", workers={"sparesPerPod": 0})
    api = start(node)
    with stream_that_must_resume(api) as group:
        survivor, victim = group.ranks
        pod = pod_of(node, victim)
        pod.kill_inside(victim.pid)
        wait_for(lambda: not pod.passes("liveness") or api.status().resumed_tokens)
        assert pod.passes("liveness")
    ranks = api.status().groups[0].ranks
    assert ranks[0].pid == survivor.pid and ranks[1].pid != victim.pid
    node.wait_until_ready()


@pytest.mark.parametrize("component", ["coordinator", "worker"])
def test_an_evicted_pod_serves_on_until_its_stream_ends(node, component):
    install(node, "cpu-trial", shutdownSeconds=PATIENCE)
    api = start(node)
    pids = [rank.pid for rank in api.status().groups[0].ranks]
    call = api.stream([1, 2, 3], **SAMPLED)
    messages = PartlyReadStream(call).messages
    (pod,) = node.running(component)
    pod.signal(signal.SIGTERM)
    wait_for(lambda: not pod.passes("readiness") and not api.status().ready)
    messages += itertools.islice(call, api.status().generated_tokens + 10)
    assert pod.passes("liveness")
    call.cancel()
    assert pod.wait() == 0
    if component == "coordinator":
        (workers,) = node.running("worker")
        wait_for(lambda: not workers.passes("readiness"))
        assert workers.passes("liveness")
    node.replace(pod)
    api = start(node)
    check_against_a_plain_run(api, messages)
    assert component == "worker" or pids == [rank.pid for rank in api.status().groups[0].ranks]


def test_a_pod_that_is_still_starting_exits_on_sigterm(node):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(PATIENCE)
        node.env["HF_ENDPOINT"] = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        install(node, "cpu-trial")
        node.sync()
        with silent_hub.accept()[0]:
            (coordinator,) = node.running("coordinator")
            coordinator.signal(signal.SIGTERM)
            assert coordinator.wait() == 128 + signal.SIGTERM


def test_one_node(node):
    install(node, "one-node")
    api = start(node)
    status = api.wait_for_pods(1, 1)
    assert [len(group.ranks) for group in status.groups] == [4, 4]
    assert chat_as_the_manual_does(node) == "Qwen/Qwen3-32B"
    assert list(node.claim("shardwell-models").rglob("model.safetensors"))


def test_replicas_move_a_lost_pods_streams_and_share_a_bucket(node, tmp_path):
    port = node.enter_context(s3.minio(tmp_path / "minio"))
    install(node, "replicas", store={"s3": {"url": f"s3://{s3.BUCKET}/prefix"}})
    settings = s3.KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    (node.client.folder / "aws.env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    node.client.run_manual_block("aws.env")
    api = start(node)
    api.wait_for_pods(1, 1, spares=4)
    api.generate(tiny.prompt(130), max_tokens=1)
    wait_for(lambda: sum(r.store.saved for g in api.status().groups for r in g.ranks) == 4)
    (first,) = (group.ranks[0] for group in api.status().groups if group.prompt_tokens)
    pod_of(node, first).signal(signal.SIGTERM)
    assert pod_of(node, first).wait() == 0
    api.wait_for_pods(1, 1)
    assert api.generate(tiny.prompt(130), max_tokens=1).usage.cached_tokens == 128
    with stream_that_must_resume(api) as group:
        pod_of(node, group.ranks[0]).signal(signal.SIGKILL)
    api.wait_for_pods(1)
    node.replace(pod_of(node, group.ranks[0]))
    api.wait_for_pods(1, 1)


def test_one_group_across_two_nodes(node):
    install(node, "two-nodes")
    api = start(node)
    assert len(api.wait_for_pods(2).groups[0].ranks) == 16
    assert api.generate(tiny.prompt(128), max_tokens=2, **SAMPLED).usage.completion_tokens == 2
    wait_for(lambda: len(list(node.claim("shardwell-store").rglob("*.safetensors"))) == 16)


def test_cpu_ranks_in_two_pods_speak_mutual_tls(node):
    secrets = {"clusterTls": "shardwell-cluster-tls"}
    install(node, "cpu-trial", secrets=secrets, workers={"ranksPerPod": 1, "sparesPerPod": 0})
    api = start(node)
    api.wait_for_pods(2)
    with stream_that_must_resume(api) as group:
        pod = pod_of(node, group.ranks[0])
        pod.signal(signal.SIGKILL)
        node.replace(pod)
