"""The Helm chart and its manifests, checked by a real API server."""

import json
import re
import subprocess

import pytest
import yaml

from support.control_plane import VARIANTS
from support.harness import ROOT, run, wait_for
from support.kubelet import expand, selects

APPLY = "kubectl apply --validate=strict --warnings-as-errors --dry-run=server -f -"
# Values that set every option of the chart.
EVERYTHING = {
    "args": ["--served-model-name", "a: b # $(HOME) $$ 'é'\n", "--max-model-len", "1000000"],
    "minTensorParallelSize": 2,
    "enableAdminApi": True,
    "image": {"tag": "1.10", "pullSecrets": ["123"]},
    "secrets": {"requireApiKey": False, "clientTls": "front"},
    "coordinator": {"nodeSelector": {"pool": "small"}, "tolerations": [{"operator": "Exists"}]},
    "workers": {
        "maxSurge": 1,
        "runtimeClassName": "nvidia",
        "podAnnotations": {"networks": "rdma"},
        "resources": {"limits": {"rdma/ib": 1}},
        "affinity": {"podAntiAffinity": {}},
    },
    "modelCache": {"type": "volume", "existingClaim": "weights"},
    "store": {"type": "volume", "storageClass": "nfs", "gibibytes": 2_000_000},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "serviceAccount": {"annotations": {"role": "x"}},
    "networkPolicy": {"clients": [{"namespaceSelector": {"matchLabels": {"team": "a"}}}]},
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
    "env": [{"name": "SSL_CERT_FILE", "value": "/ca/all.pem"}],
    "volumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    "podAnnotations": {"a": "b"},
    "priorityClassName": "high",
    "userId": 1_000_660_000,
}


def manifests(name):
    return (ROOT / f"deploy/manifests/{name}.yaml").read_text()


def render(kube, release="shardwell", **values):
    """Runs `helm template` with `values` over the one-node variant's. Returns the process."""
    command = (
        f"helm template {release} deploy/chart -n shardwell -f deploy/values/one-node.yaml -f -"
    )
    return kube.attempt(command, json.dumps(values))


def of_kind(text, kind):
    """Returns the objects of one kind in a YAML stream."""
    return [item for item in yaml.safe_load_all(text) if item and item["kind"] == kind]


def test_the_manifests_are_current(tmp_path):
    subprocess.run([ROOT / "tools/render-manifests", tmp_path], check=True)
    fresh, kept = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, ROOT / "deploy/manifests")
    )
    assert kept == fresh, "run tools/render-manifests"


def test_the_chart_has_the_version_of_the_binary(kube):
    kube.run("helm lint --strict deploy/chart -f deploy/values/two-nodes.yaml")
    version = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())["appVersion"]
    assert version in run("--version").stdout.split()
    assert f"shardwell:{version}-cpu" in (ROOT / "docs/kubernetes.md").read_text()


@pytest.mark.parametrize("name", [*VARIANTS, "monitoring"])
def test_the_api_server_takes_the_manifests(kube, name):
    answer = kube.run(APPLY, manifests(name))
    assert len(answer.splitlines()) == len(list(yaml.safe_load_all(manifests(name))))


@pytest.mark.parametrize(
    ("name", "right", "wrong", "complaint"),
    [
        ("cpu-trial", "minReadySeconds", "minReadySecond", "unknown field"),
        ("cpu-trial", "{drop: [ALL]}", "{}", "PodSecurity"),
        ("monitoring", "interval", "intervall", "unknown field"),
    ],
)
def test_the_api_server_is_strict(kube, name, right, wrong, complaint):
    result = kube.attempt(APPLY, manifests(name).replace(right, wrong))
    assert result.returncode != 0 and complaint in result.stderr


@pytest.mark.parametrize(
    ("variant", "pods", "gpus"), [("one-node", 1, 8), ("replicas", 3, 4), ("two-nodes", 2, 8)]
)
def test_a_nodes_gpus_go_to_one_pod(variant, pods, gpus):
    _, workers = (deployment["spec"] for deployment in of_kind(manifests(variant), "Deployment"))
    pod = workers["template"]["spec"]
    assert workers["replicas"] == pods
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == gpus
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}} in pod["volumes"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_drain_and_its_saves_fit_the_grace_period(variant):
    pods = [d["spec"]["template"]["spec"] for d in of_kind(manifests(variant), "Deployment")]
    coordinator = pods[0]["containers"][0]
    drain = int(re.search(r"--shutdown-timeout=(\d+)s", " ".join(coordinator["args"]))[1])
    hook = coordinator["lifecycle"]["preStop"]["sleep"]["seconds"]
    # The coordinator waits 5 seconds for the last saves to be sent, and 35 for workers to go.
    assert all(pod["terminationGracePeriodSeconds"] > hook + drain + 40 for pod in pods)


def test_only_workers_may_reach_the_cluster_port_and_nccl():
    text = manifests("two-nodes")
    coordinator, worker = (d["spec"]["template"] for d in of_kind(text, "Deployment"))
    stranger = {"metadata": {"labels": {"app.kubernetes.io/component": "worker"}}}

    def allows(source, target, port):
        policies = (policy["spec"] for policy in of_kind(text, "NetworkPolicy"))
        (policy,) = (p for p in policies if selects(p["podSelector"]["matchLabels"], target))
        return any(
            any(p["port"] <= port <= p.get("endPort", p["port"]) for p in rule["ports"])
            and all(
                selects(peer["podSelector"]["matchLabels"], source) for peer in rule.get("from", [])
            )
            for rule in policy["ingress"]
        )

    (sysctl,) = worker["spec"]["securityContext"]["sysctls"]
    private = [(coordinator, 50052), *((worker, int(port)) for port in sysctl["value"].split())]
    for target, port in private:
        assert allows(worker, target, port) and not allows(stranger, target, port)
    assert allows(stranger, coordinator, 8000) and allows(stranger, coordinator, 50051)
    (budget,) = of_kind(text, "PodDisruptionBudget")
    assert selects(budget["spec"]["selector"]["matchLabels"], worker)


def test_every_setting_at_once_under_the_longest_name(kube):
    text = render(kube, "x" * 53, **EVERYTHING).stdout
    kube.run(APPLY, text)
    assert text.count("networks: rdma") == 1
    coordinator, worker = (d["spec"]["template"]["spec"] for d in of_kind(text, "Deployment"))
    words = [expand(word, {"HOME": "/tmp"}) for word in coordinator["containers"][0]["args"]]
    assert words[-4:] == EVERYTHING["args"]
    assert {"--min-tensor-parallel-size=2", "--enable-admin-api"} <= set(words)
    assert "admin-api-key" in str(coordinator) and "admin-api-key" not in str(worker)
    # The cap leaves room for each of the two groups to overshoot it by an eighth.
    assert "--cache-store-size=1638400000MiB" in words
    assert worker["containers"][0]["resources"]["limits"] == {"rdma/ib": 1, "nvidia.com/gpu": 8}
    assert (worker["runtimeClassName"], worker["priorityClassName"]) == ("nvidia", "high")
    assert [c["spec"]["storageClassName"] for c in of_kind(text, "PersistentVolumeClaim")] == [
        "nfs"
    ]


def test_the_values_of_an_earlier_release_still_serve(kube):
    """`helm upgrade --reuse-values` gives the chart no default for a setting that is newer."""
    earlier = render(kube, minTensorParallelSize=None, enableAdminApi=None)
    assert earlier.returncode == 0 and earlier.stdout == render(kube).stdout


def test_the_manuals_command_for_gpus(kube):
    kube.enter_new_namespace()
    kube.run_manual_block("RWX_CLASS")
    assert [claim["spec"]["storageClassName"] for claim in kube.get("pvc")["items"]] == [
        "shared"
    ] * 2


@pytest.mark.parametrize("store", ["pod", "volume"])
def test_an_upgrade_adds_a_group_and_leaves_the_running_workers(kube, store):
    kube.enter_new_namespace()
    kube.install("replicas", store={"type": store, "s3": {"url": "", "secret": ""}})

    def workers(count):
        pods = kube.get("pods -l app.kubernetes.io/component=worker")["items"]
        return len(pods) == count and {pod["metadata"]["name"] for pod in pods}

    before = wait_for(lambda: workers(3))
    kube.run("helm upgrade shardwell deploy/chart --reuse-values --set dataParallelSize=3")
    assert before < wait_for(lambda: workers(4))
    assert len(kube.get("replicasets -l app.kubernetes.io/component=worker")["items"]) == 1


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"model": ""}, "model is not set"),
        ({"tensorParalelSize": 2}, "tensorParalelSize"),
        ({"shutdownSeconds": None}, "shutdownSeconds"),
        ({"args": ["--ssl-ca-certs=ca.pem"]}, "probes have no client certificate"),
        ({"env": [{"name": "NCCL_SOCKET_IFNAME", "value": "ib0"}]}, "use workers.ncclInterface"),
        ({"device": "gpu"}, "/device"),
        ({"args": ["--max-model-len", 4096]}, "/args/1"),
        ({"args": ["--tensor_parallel_size=2"]}, "use tensorParallelSize"),
        ({"minTensorParallelSize": 5}, "must not exceed tensorParallelSize 4"),
        ({"args": ["--enable-admin-api"]}, "use enableAdminApi"),
        ({"args": ["--admin_api_key=k"]}, "use secrets.keys"),
        ({"env": [{"name": "SHARDWELL_ADMIN_API_KEY", "value": "k"}]}, "use secrets.keys"),
        ({"workers": {"ranksPerPod": 6}}, "must divide tensorParallelSize 4"),
        ({"dataParallelSize": 3}, "must divide the 12 ranks"),
        ({"workers": {"rankPorts": {"first": 50000}}}, "needs first and last"),
        ({"store": {"type": "s3"}}, "store.s3.url"),
        ({"store": {"type": "pod", "existingClaim": "mine"}}, "only store.type volume"),
    ],
)
def test_a_wrong_value_is_named(kube, values, complaint):
    result = render(kube, **values)
    assert result.returncode != 0 and complaint in result.stderr
