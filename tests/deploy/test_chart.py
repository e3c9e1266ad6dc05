"""The Helm chart and its manifests, checked by a real API server."""

import re
import subprocess

import pytest
import yaml

from support import manual
from support.control_plane import PAGE, VARIANTS, wait_for
from support.deployed import manifests, of_kind, render
from support.harness import ROOT, run
from support.kubelet import expand, selects

APPLY = "kubectl apply --validate=strict --warnings-as-errors --dry-run=server -f -"
RELEASED = "0e33c64"
# Text that YAML would read as something else.
TEXTS = {"number": "1.10", "truth": "no", "nothing": "null", "octal": "010"}
# Values that set every option of the chart that goes with the others.
EVERYTHING = {
    "args": ["--served-model-name", "a: b # $(HOME) $$ 'é'\n", "--max-model-len", "1000000"],
    "minTensorParallelSize": 2,
    "enableAdminApi": True,
    "dataParallelSize": 4,
    "minDataParallelSize": 2,
    "maxDataParallelSize": 6,
    "otlpTracesEndpoint": "http://collector:4317",
    "prefill": {"groups": 1, "tensorParallelSize": 4, "minTokens": 2_000_000},
    "autoscaling": {"type": "hpa", "queueSeconds": 0.5},
    "ingress": {
        "enabled": True,
        "className": "123",
        "annotations": TEXTS,
        "hosts": ["*.example.com"],
        "tlsSecret": "456",
    },
    "httpRoute": {
        "enabled": True,
        "parentRefs": [{"name": "public", "namespace": "gateways"}],
        "annotations": TEXTS,
        "hostnames": ["*.example.com"],
        "paths": ["/", "/v1"],
    },
    "podLabels": TEXTS | {"team": "a"},
    "schedulerName": "volcano",
    "podSecurityContext": {"supplementalGroups": [1_000_660_001]},
    "securityContext": {"readOnlyRootFilesystem": False},
    "initContainers": [{"name": "first", "image": "tools", "args": ["a: b\n\n c\n"]}],
    "image": {"tag": "1.10", "pullSecrets": ["123"]},
    "secrets": {"requireApiKey": False, "clientTls": "front"},
    "coordinator": {
        "replicas": 2,
        "nodeSelector": {"pool": "small"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": TEXTS,
        "schedulerName": "plain",
        "securityContext": {"readOnlyRootFilesystem": True},
    },
    "workers": {
        "maxSurge": 1,
        "rankPorts": {"first": 50000, "last": 59999},
        "podLabels": {"team": "b"},
        "podSecurityContext": {"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]},
        "initContainers": [{"name": "second", "image": "tools"}],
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


# Values under which an autoscaler is allowed.
SCALED = {"autoscaling": {"type": "hpa"}, "maxDataParallelSize": 6, "monitoring": {"enabled": True}}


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
        ("cpu-trial", "- ALL", "- KILL", "PodSecurity"),
        ("fleet", "minReplicaCount", "minReplicas", "unknown field"),
        ("fleet", "backendRefs", "backends", "unknown field"),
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
    hooks = [pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] for pod in pods]
    assert hooks[0] < hooks[-1], "workers must serve for as long as their coordinator admits"
    # The coordinator waits 5 seconds for the last saves to be sent, and 35 for workers to go.
    assert all(pod["terminationGracePeriodSeconds"] > max(hooks) + drain + 40 for pod in pods)


@pytest.mark.parametrize("ports", [{}, {"first": 50000, "last": 59999}])
def test_only_a_coordinators_own_workers_may_reach_its_cluster_port_and_each_other(kube, ports):
    text = render(kube, coordinator={"replicas": 2}, workers={"rankPorts": ports}).stdout
    pods = [d["spec"]["template"] for d in of_kind(text, "Deployment")]
    stranger = {"metadata": {"labels": {"app.kubernetes.io/component": "worker"}}}

    def allows(source, target, port):
        policies = (policy["spec"] for policy in of_kind(text, "NetworkPolicy"))
        (policy,) = (p for p in policies if selects(p["podSelector"]["matchLabels"], target))
        return any(
            any(
                p["port"] <= port <= p.get("endPort", p["port"])
                for p in rule.get("ports", [{"port": port}])
            )
            and all(
                selects(peer["podSelector"]["matchLabels"], source) for peer in rule.get("from", [])
            )
            for rule in policy["ingress"]
        )

    for coordinator, worker, other in [(pods[0], pods[2], pods[3]), (pods[1], pods[3], pods[2])]:
        # NCCL, and the workers that serve KV blocks, listen on any port of this range.
        (sysctl,) = worker["spec"]["securityContext"].get("sysctls", [{"value": "32768 60999"}])
        private = [(coordinator, 50052), *((worker, int(port)) for port in sysctl["value"].split())]
        for target, port in private:
            assert allows(worker, target, port)
            assert not allows(stranger, target, port) and not allows(other, target, port)
        assert allows(stranger, coordinator, 8000) and allows(stranger, coordinator, 50051)


@pytest.mark.parametrize(("variant", "covered"), [("two-nodes", [0, 1]), ("fleet", [1, 1, 1, 1])])
def test_the_disruption_budget_covers_coordinators_only_if_there_are_several(variant, covered):
    (budget,) = of_kind(manifests(variant), "PodDisruptionBudget")
    pods = [d["spec"]["template"] for d in of_kind(manifests(variant), "Deployment")]
    assert [selects(budget["spec"]["selector"]["matchLabels"], pod) for pod in pods] == covered


def test_every_setting_at_once_under_the_longest_name(kube):
    kube.run(APPLY, render(kube, "x" * 53).stdout)
    assert "too long for several coordinators" in render(kube, "x" * 39, **EVERYTHING).stderr
    text = render(kube, "x" * 38, **EVERYTHING).stdout
    kube.run(APPLY, text)
    assert text.count("networks: rdma") == 2
    coordinator, _, worker, _ = (d["spec"]["template"]["spec"] for d in of_kind(text, "Deployment"))
    words = [expand(word, {"HOME": "/tmp"}) for word in coordinator["containers"][0]["args"]]
    assert words[-4:] == EVERYTHING["args"]
    assert {"--min-tensor-parallel-size=2", "--enable-admin-api"} <= set(words)
    assert {"--data-parallel-size=2", "--max-data-parallel-size=6"} <= set(words)
    assert {"--prefill-groups=1", "--prefill-min-tokens=2000000"} <= set(words)
    assert "--otlp-traces-endpoint=http://collector:4317" in words
    assert "admin-api-key" in str(coordinator) and "admin-api-key" not in str(worker)
    # The cap leaves room for each of up to twelve groups to overshoot it by an eighth.
    assert "--cache-store-size=819200000MiB" in words
    assert worker["containers"][0]["resources"]["limits"] == {"rdma/ib": 1, "nvidia.com/gpu": 8}
    assert (worker["runtimeClassName"], worker["priorityClassName"]) == ("nvidia", "high")
    assert [c["spec"]["storageClassName"] for c in of_kind(text, "PersistentVolumeClaim")] == [
        "nfs"
    ]


def test_a_pods_own_settings_are_laid_over_those_for_every_pod(kube):
    text = render(kube, **EVERYTHING).stdout
    coordinator, _, worker, _ = (d["spec"]["template"] for d in of_kind(text, "Deployment"))
    assert selects(TEXTS | {"team": "a"}, coordinator) and selects(TEXTS | {"team": "b"}, worker)
    assert coordinator["metadata"]["annotations"] == TEXTS | {"a": "b"}
    coordinator, worker = coordinator["spec"], worker["spec"]
    assert (coordinator["schedulerName"], worker["schedulerName"]) == ("plain", "volcano")
    assert coordinator["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    security = worker["containers"][0]["securityContext"]
    assert not security["readOnlyRootFilesystem"] and security["capabilities"] == {"drop": ["ALL"]}
    given = EVERYTHING["initContainers"] + EVERYTHING["workers"]["initContainers"]
    assert worker["initContainers"] == [entry | {"securityContext": security} for entry in given]
    assert len(coordinator["initContainers"]) == 1
    assert worker["securityContext"]["supplementalGroups"] == [1_000_660_001]
    assert len(worker["securityContext"]["sysctls"]) == 2


def test_the_ingress_and_the_route_lead_to_the_http_port(kube):
    text = render(kube, **EVERYTHING).stdout
    service, (ingress,), (route,) = (of_kind(text, k) for k in ("Service", "Ingress", "HTTPRoute"))
    name, port = service[0]["metadata"]["name"], service[0]["spec"]["ports"][0]
    assert port["targetPort"] == "http"
    (path,) = ingress["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"] == {"name": name, "port": {"name": port["name"]}}
    assert path["path"] == "/v1", "/metrics needs no key, so it is not served by default"
    (rule,) = route["spec"]["rules"]
    assert rule["backendRefs"] == [{"name": name, "port": port["port"]}]
    assert [match["path"]["value"] for match in rule["matches"]] == ["/", "/v1"]
    assert ingress["metadata"]["annotations"] == route["metadata"]["annotations"] == TEXTS


@pytest.mark.parametrize("variant", ["one-node", "replicas"])
def test_an_upgrade_from_the_released_chart(kube, variant):
    """`--reuse-values` gives the chart no default for a setting that is newer."""
    if kube.attempt(f"git -C {ROOT} archive --prefix old/ {RELEASED} deploy | tar x").returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASED}")
    kube.enter_new_namespace()
    values = f"--values old/deploy/values/{variant}.yaml"
    kube.run(f"helm install shardwell old/deploy/chart {values}")
    replicas = [item["spec"]["replicas"] for item in kube.items("deployments")]
    kube.run("helm upgrade shardwell deploy/chart --reuse-values")
    assert [item["spec"]["replicas"] for item in kube.items("deployments")] == replicas
    fresh = kube.run(f"helm template shardwell deploy/chart {values}")
    assert kube.run("helm get manifest shardwell").strip() == fresh.strip()


@pytest.mark.parametrize(("words", "kind"), [("keda", "ScaledObject"), ("httpRoute", "Ingress")])
def test_the_manuals_values(kube, words, kind):
    values = "--set model=any --values -"
    command = f"helm template shardwell deploy/chart -n shardwell {values}"
    text = kube.run(command, manual.block(PAGE, words, "yaml"))
    kube.run(APPLY, text)
    assert of_kind(text, kind)


def test_the_manuals_command_for_gpus(kube):
    kube.enter_new_namespace()
    kube.run_manual_block("RWX_CLASS")
    assert [claim["spec"]["storageClassName"] for claim in kube.get("pvc")["items"]] == [
        "shared"
    ] * 2


@pytest.mark.parametrize("store", ["pod", "volume"])
def test_an_upgrade_adds_a_group_and_leaves_the_running_pods(kube, store):
    kube.enter_new_namespace()
    kube.install("replicas", store={"type": store, "s3": {"url": "", "secret": ""}})

    def workers(count):
        pods = kube.get("pods -l app.kubernetes.io/component=worker")["items"]
        return len(pods) == count and {pod["metadata"]["name"] for pod in pods}

    before = wait_for(lambda: workers(3))
    kube.run("helm upgrade shardwell deploy/chart --reuse-values --set dataParallelSize=3")
    assert before < wait_for(lambda: workers(4))
    assert len(kube.get("replicasets")["items"]) == 2
    assert kube.get("deployment shardwell-coordinator")["metadata"]["generation"] == 1


@pytest.mark.parametrize(
    ("values", "pods", "flags"),
    [
        # A pod holds two groups, and both should always exist.
        ({"dataParallelSize": 6}, 3, {"data-parallel-size": "2", "max-data-parallel-size": "64"}),
        # A spare pod stands in only for a group that must exist.
        ({"workers": {"sparePods": 1}}, 2, {"data-parallel-size": "2", "spares": "8"}),
        # The coordinator could not tell these spares from new workers.
        ({"workers": {"sparesPerPod": 4}}, 1, {"max-data-parallel-size": None}),
        (
            {"workers": {"ranksPerPod": 0}, "prefill": {"groups": 1, "tensorParallelSize": 8}},
            3,
            {"data-parallel-size": "2", "single-host-groups": None},
        ),
        (
            {"dataParallelSize": 3, "prefill": {"groups": 2, "tensorParallelSize": 2}},
            1,
            {"data-parallel-size": "3", "max-data-parallel-size": None, "single-host-groups": ""},
        ),
    ],
)
def test_the_pods_and_the_coordinators_flags_follow_the_sizes(kube, values, pods, flags):
    coordinator, workers = (d["spec"] for d in of_kind(render(kube, **values).stdout, "Deployment"))
    words = coordinator["template"]["spec"]["containers"][0]["args"]
    given = dict(word.removeprefix("--").partition("=")[::2] for word in words)
    assert (workers["replicas"], {flag: given.get(flag) for flag in flags}) == (pods, flags)


def test_a_leader_worker_set_is_scaled_and_held_by_whole_groups(kube):
    keda = {"prometheusUrl": "http://p", "metadata": TEXTS, "authenticationRef": {"name": "p"}}
    values = SCALED | {
        "autoscaling": {"type": "keda", "keda": keda},
        "workers": {"ranksPerPod": 2, "leaderWorkerSet": True, "sparePods": 2, "maxSurge": 1},
        "coordinator": {"replicas": 2, "updating": 1},
    }
    text = render(kube, **values).stdout
    kube.run(APPLY, text)
    sets, scalers = of_kind(text, "LeaderWorkerSet"), of_kind(text, "ScaledObject")
    for workers, scaler in zip(sets, (scaler["spec"] for scaler in scalers), strict=True):
        target = {key: workers[key] for key in ("apiVersion", "kind")}
        assert scaler["scaleTargetRef"] == target | {"name": workers["metadata"]["name"]}
        assert (scaler["minReplicaCount"], scaler["maxReplicaCount"]) == (3, 7)
        assert TEXTS.items() < scaler["triggers"][0]["metadata"].items()
        group = workers["spec"]["leaderWorkerTemplate"]
        assert (group["size"], group["restartPolicy"]) == (2, "None")
        assert "replicas" not in workers["spec"]
    rollouts = [item["spec"]["rolloutStrategy"]["rollingUpdateConfiguration"] for item in sets]
    assert [rollout.get("partition") for rollout in rollouts] == [7, None]
    assert [d["spec"].get("paused") for d in of_kind(text, "Deployment")] == [True, None]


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
        ({"coordinator": {"replicas": 2}, "store": {"type": "pod"}}, "need one store"),
        ({"coordinator": {"replicas": 2, "updating": 2}}, "number from 0 to 1"),
        ({"coordinator": {"updating": "first"}}, "/coordinator/updating"),
        ({"minDataParallelSize": 3}, "must be from minDataParallelSize 3"),
        ({"maxDataParallelSize": 1}, "below the 2 groups"),
        ({"args": ["--max-data-parallel-size=4"]}, "use maxDataParallelSize"),
        ({"prefill": {"groups": 2}}, "must exceed prefill.groups 2"),
        ({"prefill": {"minTokens": 512}}, "need prefill.groups"),
        ({"prefill": {"groups": 1, "tensorParallelSize": 2}}, "must divide both"),
        (SCALED | {"maxDataParallelSize": 0}, "needs maxDataParallelSize"),
        (SCALED | {"maxDataParallelSize": 5}, "the 20 ranks of all 5 groups"),
        (SCALED | {"monitoring": {"enabled": False}}, "needs monitoring.enabled"),
        (SCALED | {"autoscaling": {"type": "keda"}}, "prometheusUrl"),
        (SCALED | {"workers": {"ranksPerPod": 2}}, "set workers.leaderWorkerSet"),
        (SCALED | {"workers": {"sparesPerPod": 4}}, "form groups from workers.sparesPerPod"),
        ({"workers": {"leaderWorkerSet": True}}, "for groups that span pods"),
        ({"workers": {"leaderWorkerSet": True, "ranksPerPod": 2, "sparePods": 1}}, "multiple of"),
        ({"podLabels": {"version": 2}}, "/podLabels/version"),
        ({"workers": {"podLabels": {"app.kubernetes.io/name": "x"}}}, "selects its pods"),
        ({"ingress": {"enabled": True}}, "needs ingress.hosts"),
        ({"httpRoute": {"enabled": True}}, "needs httpRoute.parentRefs"),
    ],
)
def test_a_wrong_value_is_named(kube, values, complaint):
    result = render(kube, **values)
    assert result.returncode != 0 and complaint in result.stderr
