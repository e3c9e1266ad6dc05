"""A real etcd, kube-apiserver and kube-controller-manager on loopback, and their clients."""

import contextlib
import functools
import http.client
import json
import os
import secrets
import ssl
import subprocess

import yaml

import lib.server
from lib.server import free_port
from support import manual
from support.harness import PATIENCE, ROOT, toolchain_prefix

PAGE = "docs/kubernetes.md"
# The names of the chart's example deployments.
VARIANTS = sorted(path.stem for path in (ROOT / "deploy/values").iterdir())


def wait_for(condition):
    """Like the harness's, but polls seldom enough to leave the servers the CPU."""
    return lib.server.wait_for(condition, PATIENCE, period=0.2)


def programs():
    """Returns the folder that has Helm, kubectl, the control plane's programs and Prometheus."""
    return toolchain_prefix("deploy") / "bin"


@contextlib.contextmanager
def daemon(folder, name, **options):
    """Runs one of programs(). Yields a function that fails, with its log, if it has ended."""
    words = [f"--{flag.replace('_', '-')}={value}" for flag, value in options.items()]
    log = folder / f"{name}.log"

    def check():
        assert process.poll() is None, log.read_text()[-3000:]

    with log.open("w") as output:
        process = subprocess.Popen(
            [f"{programs()}/{name}", *words], stdout=output, stderr=output, env={}, cwd=folder
        )
    try:
        yield check
    finally:
        process.kill()
        process.wait()


# Client.call reads the file each time, since kubectl may have changed its namespace.
parse_kubeconfig = functools.cache(yaml.safe_load)


class Client:
    """A shell with its own kubeconfig, in a folder that has the checkout's deploy/."""

    def __init__(self, config, folder):
        self.config, self.folder = config, folder
        folder.mkdir(exist_ok=True)
        (folder / "deploy").symlink_to(ROOT / "deploy")
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.env = {
            "PATH": f"{programs()}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "REGISTRY": "registry.example",
            "RWX_CLASS": "shared",
        }

    def attempt(self, script, stdin=""):
        """Runs a bash script, and returns the CompletedProcess."""
        command = ["bash", "-euo", "pipefail", "-c", script]
        options = {"cwd": self.folder, "env": self.env, "timeout": PATIENCE, "text": True}
        return subprocess.run(command, input=stdin, capture_output=True, check=False, **options)

    def run(self, script, stdin=""):
        """Runs a script that must succeed, and returns its output.

        A warning fails it too, since a Deployment that breaks the pod security profile gets only
        that.
        """
        result = self.attempt(script, stdin)
        assert result.returncode == 0 and "warning" not in result.stderr.lower(), result.stderr
        return result.stdout

    def run_manual_block(self, containing):
        """Runs the block of commands in docs/kubernetes.md that contains these words."""
        return self.run(manual.block(PAGE, containing))

    def get(self, what):
        """Returns what `kubectl get` finds, as JSON."""
        return json.loads(self.run(f"kubectl get {what} -o json"))

    def call(self, method, path, body=None):
        """Calls the API server, which costs far less than kubectl. Returns the status and the JSON.

        `path` is within the namespace, such as "pods/NAME/status". A PATCH is a merge patch.
        """
        config = parse_kubeconfig((self.folder / "kubeconfig").read_text())
        cluster, context = config["clusters"][0]["cluster"], config["contexts"][0]["context"]
        api = "apis/apps/v1" if path.startswith("deployments") else "api/v1"
        headers = {
            "Authorization": "Bearer " + config["users"][0]["user"]["token"],
            "Content-Type": "application/" + ("merge-patch+json" if method == "PATCH" else "json"),
        }
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        address = cluster["server"].removeprefix("https://")
        connection = http.client.HTTPSConnection(address, timeout=PATIENCE, context=trust)
        with contextlib.closing(connection):
            url = f"/{api}/namespaces/{context['namespace']}/{path}"
            connection.request(method, url, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def items(self, resource):
        """Returns the namespace's objects of a resource such as "pods"."""
        status, answer = self.call("GET", resource)
        assert status == 200, answer
        return [item | {"kind": answer["kind"].removesuffix("List")} for item in answer["items"]]

    def enter_new_namespace(self):
        """Creates a namespace like deploy/namespace.yaml, switches to it, and returns its name."""
        namespace = yaml.safe_load((ROOT / "deploy/namespace.yaml").read_text())
        name = namespace["metadata"]["name"] = "test-" + secrets.token_hex(4)
        self.run("kubectl create -f -", json.dumps(namespace))
        self.run(f"kubectl config set-context --current --namespace {name}")
        return name

    def install(self, variant, **values):
        """Installs the chart by the manual's command, with `values` laid over the variant's."""
        command = manual.block(PAGE, "helm install").replace("cpu-trial", variant).rstrip()
        return self.run(command + " --values -", json.dumps(values))


def start_api_server(stack, folder, token, port):
    """Starts etcd and kube-apiserver on `stack`. Returns the latter's check from `daemon`."""
    etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    urls = {"listen_client_urls": etcd, "advertise_client_urls": etcd, "listen_peer_urls": peers}
    stack.enter_context(daemon(folder, "etcd", data_dir="etcd", **urls))
    (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True)
    options = {
        "etcd_servers": etcd,
        "bind_address": "127.0.0.1",
        "advertise_address": "127.0.0.1",
        "secure_port": port,
        "cert_dir": ".",
        "token_auth_file": "tokens",
        "service_account_issuer": "https://127.0.0.1",
        "service_account_key_file": "key",
        "service_account_signing_key_file": "key",
        "service_cluster_ip_range": "10.96.0.0/16",
        "endpoint_reconciler_type": "none",
    }
    return stack.enter_context(daemon(folder, "kube-apiserver", **options))


@contextlib.contextmanager
def control_plane(folder):
    """Yields a kubeconfig. There are no nodes, so pods are made but stay pending."""
    token, port = secrets.token_hex(), free_port()
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(folder / "apiserver.crt"),
    }
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    admin = Client(config, folder / "admin")
    with contextlib.ExitStack() as stack:
        check = start_api_server(stack, folder, token, port)
        wait_for(lambda: check() or admin.attempt("kubectl get --raw /readyz").returncode == 0)
        options = {
            "kubeconfig": admin.env["KUBECONFIG"],
            "controllers": "deployment,replicaset,disruption,horizontalpodautoscaling",
            "horizontal_pod_autoscaler_sync_period": "500ms",
            "leader_elect": "false",
            "secure_port": 0,
        }
        stack.enter_context(daemon(folder, "kube-controller-manager", **options))
        admin.run("kubectl apply -f deploy/namespace.yaml")
        admin.run("kubectl create -f -", (ROOT / "tests/data/custom_kinds.yaml").read_text())
        admin.run("kubectl wait --for condition=established crd --all")
        yield config
