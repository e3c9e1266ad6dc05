"""A real Prometheus, set up from the chart's ServiceMonitor and rules, scraping its pods."""

import contextlib
import json
import re
import signal
import urllib.parse

from lib.server import free_port
from support import s3, tiny
from support.control_plane import daemon, wait_for
from support.deployed import ONE_CPU, Api, install, start
from support.kubelet import selects

SELECTOR = re.compile(r"[\w:]+\{[^}]*\}")
CERTIFICATE = """
name=shardwell.$(kubectl config view -o jsonpath={..namespace}).svc
openssl req -x509 -noenc -subj /CN=front -keyout key -out cert -addext subjectAltName=DNS:$name
kubectl create secret generic front --from-file={tls,ca}.crt=cert --from-file=tls.key=key
"""


def scrape_config(node, folder):
    """Returns the scrape config that the Prometheus Operator would make of the ServiceMonitor."""
    monitor = node.client.get("servicemonitor shardwell-monitoring")["spec"]
    (service,) = (
        s["metadata"]
        for s in node.of_kind("Service")
        if selects(monitor["selector"]["matchLabels"], s)
    )
    (endpoint,) = monitor["endpoints"]

    def discovered(pod):
        labels = {
            "__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", key): value
            for key, value in pod.item["metadata"]["labels"].items()
        }
        target = "{}:{}".format(*node.endpoint(service["name"], endpoint["port"], pod))
        return {"targets": [target], "labels": labels | {"namespace": service["namespace"]}}

    config = {
        "job_name": service["name"],
        "scheme": endpoint.get("scheme", "http"),
        "metrics_path": endpoint["path"],
        "static_configs": [discovered(pod) for pod in node.selected_by(service["name"])],
        "relabel_configs": [
            {"source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]}
            for rule in endpoint["relabelings"]
        ],
    }
    if tls := endpoint.get("tlsConfig"):
        secret = tls["ca"]["secret"]
        (folder / "ca").write_text(node.secret(secret["name"])[secret["key"]])
        config["tls_config"] = {"ca_file": "ca", "server_name": tls["serverName"]}
    return config


@contextlib.contextmanager
def prometheus(node, folder):
    """Runs Prometheus with the chart's rules, and with intervals of one second.

    Yields a function that returns the data at a path of its API, or None while it starts.
    """
    rules = node.client.get("prometheusrule shardwell-monitoring")["spec"]
    (folder / "rules").write_text(json.dumps(rules))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules"],
        "scrape_configs": [scrape_config(node, folder)],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()

    def ask(path, **fields):
        check()
        with contextlib.suppress(ConnectionError):
            status, _, body = s3.send(
                port, "GET", f"/api/v1/{path}?{urllib.parse.urlencode(fields)}"
            )
            assert status in (200, 503), (fields, body)
            return json.loads(body)["data"] if status == 200 else None

    with daemon(folder, "prometheus", **{"web.listen-address": f"127.0.0.1:{port}"}) as check:
        wait_for(lambda: ask("query", query="up"))
        yield ask


def dashboard_queries(node):
    """Returns the dashboard's queries, with their variables filled in as Grafana would."""
    config_map = node.client.get("configmap -l grafana_dashboard")["items"][0]
    dashboard = json.loads(config_map["data"]["shardwell.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f'count by ({label}) ({series}) and on ({label}) up{{{label}!=""}}')
    values = {"namespace": config_map["metadata"]["namespace"], "job": "shardwell"}
    values |= {"__rate_interval": "1m", "__range": "1h"}
    return [re.sub(r"\$(\w+)", lambda name: values[name[1]], query) for query in queries]


def alerts(ask):
    """Returns the names of the alerts that are pending or firing."""
    return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}


def resize(node, key, **sizes):
    """Asks for a resize with this key of the chart's Secret, and returns the answer."""
    url = "https://{}:{}/admin/resize".format(*node.endpoint("shardwell", "http"))
    header = f"Authorization: Bearer {node.secret('shardwell')[key]}"
    return json.loads(node.client.run(f"curl -sk {url} -H '{header}' -d @-", json.dumps(sizes)))


def test_every_query_finds_its_series_and_alerts_follow_failures(node, tmp_path):
    install(
        node,
        "cpu-trial",
        monitoring={"enabled": True},
        secrets={"clientTls": "front"},
        tensorParallelSize=3,
        minTensorParallelSize=2,
        workers={"ranksPerPod": 1, "sparesPerPod": 0},
        enableAdminApi=True,
    )
    node.client.run(CERTIFICATE)
    node.client.run_manual_block("admin-api-key")
    node.sync()
    node.wait_until_ready()
    with prometheus(node, tmp_path) as ask:

        def finds(query):
            return ask("query", query=query)["result"]

        wait_for(lambda: finds("count_over_time(shardwell_store_saved_shards_total[1m]) > 1"))
        panels = dashboard_queries(node)
        assert len(panels) > 20 and [query for query in panels if not finds(query)] == []
        (group,) = ask("rules")["groups"]
        for query in panels + [rule["query"] for rule in group["rules"]]:
            selectors = SELECTOR.findall(query)
            assert selectors and all(map(finds, selectors)), query
        wait_for(lambda: not alerts(ask))
        assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
        first, second, _ = node.running("worker")
        first.signal(signal.SIGKILL)
        wait_for(lambda: alerts(ask) == {"ShardwellGroupBelowSize"})
        assert resize(node, "api-key", tensor_parallel_size=2)["error"]["code"] == 401
        assert resize(node, "admin-api-key", tensor_parallel_size=2)["tensor_parallel_size"] == 2
        wait_for(lambda: not alerts(ask))
        second.signal(signal.SIGKILL)
        wait_for(lambda: alerts(ask) == {"ShardwellNotReady", "ShardwellGroupDown"})
        node.running("coordinator")[0].signal(signal.SIGKILL)
        wait_for(lambda: alerts(ask) == {"ShardwellDown"})
        assert finds('ALERTS{namespace=~"test-.+",job="shardwell"}')


def test_alerts_are_only_for_groups_that_should_exist(node, tmp_path):
    install(node, "cpu-trial", **ONE_CPU, dataParallelSize=2, monitoring={"enabled": True})
    node.client.run("kubectl scale deployment/shardwell-worker --replicas 3")
    start(node).wait_for_pods(1, 1, 1)
    with prometheus(node, tmp_path) as ask:

        def wait_for_groups(count):
            """Waits until the rules have been evaluated with the series of this many groups."""
            wait_for(lambda: len(ask("query", query="shardwell_group_ready")["result"]) == count)
            seen = [group["lastEvaluation"] for group in ask("rules")["groups"]]
            wait_for(lambda: all(g["lastEvaluation"] not in seen for g in ask("rules")["groups"]))

        wait_for_groups(3)
        first, second, third = node.running("worker")
        first.signal(signal.SIGTERM)
        wait_for_groups(2)
        assert not alerts(ask)
        second.signal(signal.SIGKILL)
        wait_for(lambda: alerts(ask) == {"ShardwellGroupsMissing"})
        third.signal(signal.SIGKILL)
        wait_for(lambda: {"ShardwellNotReady", "ShardwellGroupDown"} < alerts(ask))


def test_the_fleet_hands_off_prompts_and_scales_on_each_coordinators_own_series(node, tmp_path):
    store = {"type": "volume", "s3": {"url": "", "secret": ""}}
    install(node, "fleet", **ONE_CPU, store=store, prefill={"minTokens": 128})
    scalers = [item["spec"] for item in node.client.get("scaledobjects")["items"]]
    for scaler in scalers:
        name, replicas = scaler["scaleTargetRef"]["name"], scaler["minReplicaCount"]
        node.client.run(f"kubectl scale deployment/{name} --replicas {replicas}")
    start(node)
    idle, busy = (Api(node, *node.running("coordinator", number)) for number in (0, 1))
    for api in (idle, busy):
        api.wait_for_pods(1, 1)
    busy.generate(tiny.prompt(300), max_tokens=2)
    assert busy.status().handed_off_tokens >= 128
    with prometheus(node, tmp_path) as ask:

        def loads():
            """Returns each autoscaler's running sequences, waiting sequences and queue time."""
            queries = ([t["metadata"]["query"] for t in s["triggers"]] for s in scalers)
            results = ((ask("query", query=query)["result"] for query in own) for own in queries)
            return [[float(r[0]["value"][1]) if r else None for r in own] for own in results]

        wait_for(lambda: loads() == [[0, 0, 0], [0, 0, 0]])
        # The decoding group has places for four sequences.
        call = busy.stream([1, 2, 3], n=6, temperature=1, ignore_eos=True)
        wait_for(lambda: loads()[1][:2] == [4, 2])
        call.cancel()
        busy.generate([1, 2, 3], max_tokens=1)
        wait_for(lambda: loads()[1][2] > 0)
        assert loads()[0] == [0, 0, 0] and not alerts(ask)
        node.running("coordinator", 1)[0].signal(signal.SIGKILL)
        wait_for(lambda: alerts(ask) == {"ShardwellCoordinatorMissing"})
