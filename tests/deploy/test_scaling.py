"""The chart's pods under load, while the real controllers add, remove and replace them."""

import contextlib
import http.client
import itertools
import json
import random
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.certificates import certificate
from support.control_plane import wait_for
from support.deployed import ONE_CPU, Api, install
from support.harness import PATIENCE, PartlyReadStream, join_stream
from support.pod_lifecycle import Lifecycle
from support.scripted_http import port_of, serving

SAMPLED = {"ignore_eos": True, "temperature": 1, "seed": 7}
SEVERAL = {"coordinator": {"replicas": 2}, "store": {"type": "volume"}}
METRICS_API = "external.metrics.k8s.io/v1beta1"
NUMBER = "shardwell/coordinator"


@contextlib.contextmanager
def load(node, lifecycle):
    """Sends requests to the Service from two clients, which never retry.

    Yields the list of the pods that have answered. On leaving, every request must have succeeded,
    and with the same text.
    """
    headers = {"Authorization": "Bearer " + node.secret("shardwell")["api-key"]}
    body = json.dumps(SAMPLED | {"prompt": "Hello", "max_tokens": 16})
    done, served, texts = threading.Event(), [], set()

    def send_requests():
        while not done.wait(0.1):
            pods = lifecycle.endpoints("shardwell")
            assert pods, "the Service has no endpoint"
            pod = random.choice(pods)
            place = node.endpoint("shardwell", "http", pod)
            with contextlib.closing(http.client.HTTPConnection(*place, PATIENCE)) as connection:
                connection.request("POST", "/v1/completions", body, headers)
                response = connection.getresponse()
                answer = json.load(response)
            assert response.status == 200, answer
            texts.add(answer["choices"][0]["text"])
            served.append(pod)

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(send_requests) for _ in range(2)]
        try:
            wait_for(lambda: served or any(client.done() for client in clients))
            yield served
        finally:
            done.set()
            for client in clients:
                client.result()
    assert len(texts) == 1
    print(f"{len(served)} requests succeeded")


@contextlib.contextmanager
def streams_that_must_go_on(api, count):
    """Opens streams. On leaving, each must reach past that moment, with a plain run's tokens."""
    before = api.status().generated_tokens
    calls = [api.stream([1, 2, 3], **SAMPLED) for _ in range(count)]
    streams = [PartlyReadStream(call).messages for call in calls]
    yield
    made = api.status()
    assert sum(group.running + group.waiting for group in made.groups) >= count
    for call, messages in zip(calls, streams, strict=True):
        messages += itertools.islice(call, (made.generated_tokens - before) // count)
        call.cancel()
    outputs = [join_stream(messages)[0][0] for messages in streams]
    plain = api.generate([1, 2, 3], max_tokens=max(map(len, outputs)), **SAMPLED).choices[0]
    assert all(tokens == plain.token_ids[: len(tokens)] for tokens in outputs)


def wait_for_coordinators(lifecycle, count):
    return wait_for(lambda: len(pods := lifecycle.endpoints("shardwell")) == count and pods)


def test_one_group_becomes_three_and_one_again_under_load(node):
    install(node, "cpu-trial", workers={"sparesPerPod": 0})
    with Lifecycle(node) as lifecycle:
        (coordinator,) = wait_for_coordinators(lifecycle, 1)
        api = Api(node)
        with load(node, lifecycle):
            node.client.run_manual_block("--set dataParallelSize=3")
            api.wait_for_pods(1, 1, 1)
            with streams_that_must_go_on(api, 3):
                wait_for(lambda: all(group.running for group in api.status().groups))
                node.client.run_manual_block("kubectl scale")
                wait_for(lambda: len(node.running("worker")) == 1)
            status = api.wait_for_pods(1)
        assert node.selected_by("shardwell") == [coordinator] and coordinator.passes("readiness")
    assert {group.state for group in status.groups} <= {"ready", "removed"}
    assert status.resumed_tokens > 0


def test_several_coordinators_are_upgraded_and_evicted_with_no_gap(node):
    # As between releases with different protocols, neither image's workers can join the other's
    # coordinator.
    node.env_of_tag["next"] = {"SHARDWELL_CLUSTER_TOKEN": "that of another release"}
    node.client.env["TAG"] = "next"
    install(node, "cpu-trial", **ONE_CPU | SEVERAL)

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        return node.client.call("POST", f"pods/{pod.name}/eviction", eviction)[0]

    with Lifecycle(node) as lifecycle:
        old = wait_for_coordinators(lifecycle, 2)
        with load(node, lifecycle) as served:
            wait_for(lambda: set(served) == set(old))
            node.client.run_manual_block("coordinator.updating")
            new = wait_for_coordinators(lifecycle, 2)
            wait_for(lambda: len(node.running("worker")) == 2)
            assert all(p.container["image"].endswith(":next") for p in new + node.running("worker"))
            wait_for(lambda: evict(*node.running("coordinator", 0)) == 201)
            assert evict(*node.running("worker", 1)) == 429
            wait_for(lambda: len(set(served)) == 5)


def test_an_upgrade_holds_all_coordinators_but_one(kube):
    kube.enter_new_namespace()
    kube.install("cpu-trial", store={"type": "volume"})

    def upgrade(settings):
        """Returns the Deployments that are paused after an upgrade, and Helm's notes."""
        notes = kube.run(f"helm upgrade shardwell deploy/chart --reuse-values --set {settings}")
        paused = (item for item in kube.items("deployments") if item["spec"].get("paused"))
        return {item["metadata"]["name"].removeprefix("shardwell-") for item in paused}, notes

    def tags():
        """Returns the tags of the pods' images, in the order of their coordinators."""
        pods = sorted(kube.items("pods"), key=lambda pod: pod["metadata"]["labels"][NUMBER])
        return [pod["spec"]["containers"][0]["image"].split(":")[1] for pod in pods]

    # New coordinators start, and the one that serves keeps its pods.
    paused, notes = upgrade("coordinator.replicas=3,coordinator.updating=2,image.tag=a")
    assert paused == {"coordinator", "worker"} and "The others are: 0." in notes
    wait_for(lambda: tags() == [*["0.1.0-cpu"] * 2, *"aaaa"])
    # Workers that are held can still be scaled.
    paused, _ = upgrade("image.tag=b,dataParallelSize=2")
    assert paused == {"coordinator", "worker", "coordinator-1", "worker-1"}
    wait_for(lambda: tags()[:6] == [*["0.1.0-cpu"] * 3, *"aaa"] and tags()[6:].count("b") >= 2)
    assert upgrade("coordinator.updating=all")[0] == set()


def test_a_leader_worker_sets_pods_serve_on_when_a_replica_is_removed(node):
    workers = {"ranksPerPod": 1, "sparesPerPod": 0, "leaderWorkerSet": True}
    install(node, "cpu-trial", dataParallelSize=2, workers=workers)
    spec = node.client.get("leaderworkerset shardwell-worker")["spec"]
    template = spec["leaderWorkerTemplate"]["workerTemplate"]
    assert (spec["replicas"], spec["leaderWorkerTemplate"]["size"]) == (2, 2)

    def create_pods(*suffixes):
        """Does what the set's controller would."""
        for suffix in suffixes:
            replica = {"leaderworkerset.sigs.k8s.io/group-index": suffix[0]}
            metadata = template["metadata"] | {"name": f"shardwell-worker-{suffix}"}
            metadata["labels"] = metadata["labels"] | replica
            pod = template | {"metadata": metadata}
            status, answer = node.client.call("POST", "pods?fieldValidation=Strict", pod)
            assert status == 201, answer

    with Lifecycle(node) as lifecycle:
        # The first two pods are of different replicas, and must not form a group.
        create_pods("0", "1")
        wait_for(lambda: sum(pod.passes("readiness") for pod in node.running("worker")) == 2)
        time.sleep(1.5)  # Spares would span hosts after a second.
        create_pods("0-1", "1-1")
        wait_for_coordinators(lifecycle, 1)
        api = Api(node)
        groups = api.wait_for_pods(2, 2).groups
        replicas = [{rank.host.split("-")[2] for rank in group.ranks} for group in groups]
        assert sorted(map(list, replicas)) == [["0"], ["1"]]
        with load(node, lifecycle):
            node.client.run("kubectl delete pod shardwell-worker-1 shardwell-worker-1-1")
            api.wait_for_pods(2)


@pytest.fixture
def external_metrics(kube, tmp_path):
    """Serves the external metrics API on loopback, in a new namespace, as an adapter would.

    Yields a dict in which the test sets values by a metric's name and label selector. Others are 0.
    """
    values = {}

    def adapter(request, _):
        url = urllib.parse.urlsplit(request.path)
        answer = {"kind": "APIResourceList", "groupVersion": METRICS_API, "resources": []}
        if "/namespaces/" in url.path:
            name = urllib.parse.unquote(url.path.rsplit("/", 1)[1])
            value = values.get((name, *urllib.parse.parse_qs(url.query)["labelSelector"]), 0)
            item = {"metricName": name, "value": str(value)}
            answer = {"kind": "ExternalMetricValueList", "apiVersion": METRICS_API, "items": [item]}
        status = 200 if METRICS_API in url.path else 404
        return status, [("Content-Type", "application/json")], json.dumps(answer).encode()

    with contextlib.ExitStack() as stack:
        port = port_of(stack.enter_context(serving(adapter, certificate(tmp_path, "adapter"))))
        group, version = METRICS_API.split("/")
        service = {"namespace": kube.enter_new_namespace(), "name": "adapter"}
        spec = {"group": group, "version": version, "insecureSkipTLSVerify": True}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = service | {"port": port}
        api = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec}
        kube.run("kubectl create service externalname adapter --external-name localhost")
        kube.run(
            "kubectl create -f -", json.dumps(api | {"metadata": {"name": f"{version}.{group}"}})
        )
        stack.callback(kube.run, f"kubectl delete apiservice {version}.{group}")
        kube.run(f"kubectl wait --for condition=available apiservice/{version}.{group}")
        yield values


def test_the_real_autoscaler_follows_each_coordinators_own_load(kube, external_metrics):
    at_once = {"stabilizationWindowSeconds": 0}
    at_once["policies"] = [{"type": "Pods", "value": 10, "periodSeconds": 1}]
    autoscaling = {"type": "hpa", "behavior": {"scaleUp": at_once, "scaleDown": at_once}}
    # A pod holds two groups, so it takes 64 running sequences or 8 waiting ones.
    kube.install(
        "one-node",
        # An install pauses nothing, whatever this says.
        coordinator={"replicas": 2, "updating": 1},
        autoscaling=autoscaling,
        maxDataParallelSize=8,
        monitoring={"enabled": True},
    )

    def wait_for_pods(*counts):
        """Waits until the two coordinators have these numbers of worker pods."""
        wait_for(
            lambda: tuple(d["spec"]["replicas"] for d in kube.items("deployments"))[2:] == counts
        )

    external_metrics["vllm:num_requests_running", "coordinator=1,job=shardwell"] = 150
    wait_for_pods(1, 3)
    external_metrics["vllm:num_requests_waiting", "coordinator=0,job=shardwell"] = 1000
    wait_for_pods(4, 3)
    # An upgrade leaves the autoscaler's numbers, and pauses the first coordinator's workers.
    generations = [item["metadata"]["generation"] for item in kube.items("deployments")]
    kube.run("helm upgrade shardwell deploy/chart --reuse-values")
    assert kube.items("deployments")[3]["metadata"]["generation"] == generations[3]
    external_metrics.clear()
    wait_for_pods(1, 1)
    wait_for(lambda: len(kube.items("pods")) == 4)
    kube.run("kubectl delete horizontalpodautoscalers --all")
