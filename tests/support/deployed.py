"""Installs the chart with a tiny model, and talks to what it deploys."""

import json

import grpc
import shardwell_pb2 as pb
import shardwell_pb2_grpc
import yaml
from safetensors.numpy import save_file

from support import tiny
from support.control_plane import wait_for
from support.harness import PATIENCE, ROOT, request

# The emulator would take minutes over a GPU's largest step.
SMALL = ["--max-num-batched-tokens=64", "--max-num-seqs=4", "--kv-cache-memory-bytes=64MB"]
# Sixteen ranks may share one core.
SMALL += ["--heartbeat-timeout=1m", f"--cache-restore-wait-ms={PATIENCE * 1000}"]
# Values for groups of one CPU rank, which cost the least.
ONE_CPU = {"device": "cpu", "tensorParallelSize": 1, "workers": {"sparesPerPod": 0}}


def build_model(folder):
    """Writes a model of one layer, with attention heads for 16 ranks and a chat template."""
    vocab = tiny.build_byte_model(folder, template="{{ messages[0].content }}").get_vocab_size()
    tensors = tiny.llama_weights(vocab, layers=1, hidden=64, mlp=64, queries=128, keys=128)
    save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16}
    tiny.edit_json(folder / "config.json", max_position_embeddings=10**5, **sizes, **heads)
    return folder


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


def install(node, variant, **values):
    """Creates a namespace with the manual's secrets, and installs a variant of the chart in it."""
    node.client.enter_new_namespace()
    node.client.run_manual_block("cluster-token")
    own = yaml.safe_load((ROOT / f"deploy/values/{variant}.yaml").read_text())
    if "clusterTls" in own.get("secrets", {}) | values.get("secrets", {}):
        node.client.run_manual_block("shardwell-cluster-tls")
    node.client.install(variant, args=own.get("args", []) + SMALL, **values)


class Api:
    """A gRPC client of the chart's Service, which reaches `pod` or else the newest coordinator."""

    def __init__(self, node, pod=None):
        address = "{}:{}".format(*node.endpoint("shardwell", "grpc", pod))
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._stub = shardwell_pb2_grpc.InferenceStub(node.enter_context(channel))
        key = node.secret("shardwell")["api-key"]
        self._call = {"metadata": [("authorization", f"Bearer {key}")], "timeout": PATIENCE}

    def generate(self, prompt, **fields):
        return self._stub.Generate(request(prompt, **fields), **self._call)

    def stream(self, prompt, **fields):
        return self._stub.GenerateStream(request(prompt, **fields), **self._call)

    def status(self):
        return self._stub.GetStatus(pb.GetStatusRequest(), **self._call)

    def wait_for_pods(self, *pods_of_groups, spares=0):
        """Waits until each group is ready on its given number of pods. Returns the status."""

        def settled():
            status = self.status()
            ready = [group for group in status.groups if group.state == "ready"]
            pods = tuple(len({rank.host for rank in group.ranks}) for group in ready)
            idle = [spare.state for spare in status.spares].count("spare")
            return (pods, idle) == (pods_of_groups, spares) and status

        return wait_for(settled)


def start(node):
    """Starts any new pods, waits until all are ready, and returns a client."""
    node.sync()
    node.wait_until_ready()
    return Api(node)
