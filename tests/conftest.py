"""The fixtures that tests share.

Run the tests through tools/test, which builds the binary and generates the Python gRPC client.
"""

import contextlib
import os
import warnings
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from lib.server import NO_INSTANCE_METADATA
from support import published, s3, scheduling, stand_in, tiny
from support.control_plane import Client, control_plane
from support.deployed import build_model
from support.harness import CHAT_NAME, Launcher
from support.hub import Hub
from support.kubelet import Node


def pytest_configure(config):
    # Only a worker of pytest-xdist has this attribute. One that replaces another has a higher id.
    if worker := getattr(config, "workerinput", None):
        count = worker["workercount"]
        scheduling.confine_worker(int(worker["workerid"].removeprefix("gw")) % count, count)


# This must run before pytest-xdist's own hook, which reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        scheduling.group_and_order(items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow_to_emulate") and "ALL_EMULATED_CASES" not in os.environ:
        pytest.skip("it is slow on the emulator, so tools/test --full runs it")


def pytest_xdist_auto_num_workers():
    return scheduling.worker_count()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Gives servers a temporary cache directory. Only models and toolchains use the user's own."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", f"{cache}/huggingface")
    os.environ.setdefault("SHARDWELL_TOOLCHAIN_DIR", f"{cache}/shardwell/toolchain")
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_gpus():
    """Hides any GPU, so that --device auto means the CPU. tools/gpu-check is for GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def no_instance_metadata():
    """Keeps each test from a cloud machine's metadata service, whatever the last one has left."""
    os.environ.update(NO_INSTANCE_METADATA)


@pytest.fixture
def launch():
    """Starts servers and workers, and stops and checks them when the test ends."""
    with Launcher() as launcher:
        yield launcher


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A tiny checkpoint that no test may change."""
    return tiny.build("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    """A tiny checkpoint with recurrent layers and an MTP module, which no test may change."""
    return tiny.build("qwen3_5", tmp_path_factory.mktemp("hybrid"))


@pytest.fixture(scope="session")
def long_llama(tmp_path_factory):
    """The same tiny checkpoint, with a context so long that a stream outlasts any test."""
    folder = tiny.build("llama", tmp_path_factory.mktemp("long-llama"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=10**6)
    return folder


@pytest.fixture(scope="session")
def slow_llama(tmp_path_factory):
    """Like `long_llama`, but with a wide MLP, so that a test's readers keep up with its streams."""
    folder, mlp = tiny.build("llama", tmp_path_factory.mktemp("slow-llama")), 2**14
    weights = tiny.llama_weights(tiny.VOCAB, layers=2, hidden=72, mlp=mlp, queries=72, keys=24)
    save_file(weights, folder / "model.safetensors")
    tiny.edit_json(folder / "config.json", max_position_embeddings=10**5, intermediate_size=mlp)
    return folder


@pytest.fixture(scope="session")
def tiny_server(llama):
    """A server of `llama` on two ranks. Tests share it, so none may stop or disturb it."""
    with Launcher() as launcher:
        yield launcher.serve(llama, tensor_parallel_size=2, kv_cache_dtype="float32")


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """SmolLM2's name on the hub, or the folder of a stand-in if the hub withholds it."""
    if not published.refusal():
        return published.SMOLLM2
    warnings.warn(f"{published.refusal()}, so an untrained model stands in", stacklevel=1)
    return stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture(scope="session")
def chat_server(chat_model):
    """A server of `chat_model` on two ranks. Tests share it, so none may stop or disturb it."""
    with Launcher() as launcher:
        yield launcher.serve(chat_model, tensor_parallel_size=2, served_model_name=CHAT_NAME)


@pytest.fixture(scope="session")
def agent_server(tmp_path_factory):
    """A server of the scripted model of support/agent_apis.py. Tests share it."""
    # Its module imports the `anthropic` package, which is slow and which most tests do not need.
    from support import agent_apis

    with Launcher() as launcher:
        yield agent_apis.serve(launcher, tmp_path_factory.mktemp("agent"))


@pytest.fixture
def client(chat_server):
    """A client of `chat_server`, from the `openai` package."""
    with chat_server.openai() as client:
        yield client


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """The port of a MinIO that one module's tests share."""
    with s3.minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    """The kubeconfig of a real Kubernetes control plane, which tests share."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as config:
        yield config


@pytest.fixture
def kube(kubeconfig, tmp_path):
    """A shell with kubectl and Helm, for that control plane."""
    return Client(kubeconfig, tmp_path / "client")


@pytest.fixture
def any_hub(tmp_path):
    """A mock hub that serves one tiny model under any name."""
    with contextlib.closing(Hub(tmp_path)) as hub:
        hub.folder = build_model(tmp_path / "model")
        yield hub


@pytest.fixture
def node(kube, any_hub, tmp_path):
    """A stand-in for a Kubernetes node. Its pods download their model from `any_hub`."""
    # Kubernetes sets these variables in a pod for Services of these names, unless the pod turns
    # service links off.
    links = {f"SHARDWELL{name}_PORT": "tcp://10.96.0.9:8000" for name in ("", "_CLUSTER")}
    with Node(kube, tmp_path / "node", {"HF_ENDPOINT": any_hub.url} | links) as node:
        yield node
