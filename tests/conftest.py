"""Run through tools/test, which builds the binary and generates the Python client."""

import contextlib
import os
import warnings
from pathlib import Path

import pytest

from support import published, scheduling, stand_in, tiny
from support.control_plane import Client, control_plane
from support.deployed import build_model
from support.harness import CHAT_NAME, Launcher
from support.hub import Hub
from support.kubelet import Node


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(scheduling.WorkerPlugin(config.workerinput))


def pytest_xdist_auto_num_workers():
    return scheduling.worker_count()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Nothing but the model's download goes to the user's own cache directory."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", f"{cache}/huggingface")
    os.environ.setdefault("SHARDWELL_TOOLCHAIN_DIR", f"{cache}/shardwell/toolchain")
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_gpus():
    """So that --device auto means the CPU on every host. tools/gpu-check is for GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def launch():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A tiny checkpoint that no test may change."""
    return tiny.build("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """The same, with a context that no test gets to the end of."""
    folder = tiny.build("llama", tmp_path_factory.mktemp("endless"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=10**6)
    return folder


@pytest.fixture(scope="session")
def tiny_server(llama):
    with Launcher() as launcher:
        yield launcher.serve(llama, tensor_parallel_size=2, kv_cache_dtype="float32")


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """SmolLM2's name, or failing that a stand-in's folder."""
    if not published.refusal():
        return published.SMOLLM2
    warnings.warn(f"{published.refusal()}, so an untrained model stands in", stacklevel=1)
    return stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture(scope="session")
def chat_server(chat_model):
    with Launcher() as launcher:
        yield launcher.serve(chat_model, tensor_parallel_size=2, served_model_name=CHAT_NAME)


@pytest.fixture
def client(chat_server):
    with chat_server.openai() as client:
        yield client


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as config:
        yield config


@pytest.fixture
def kube(kubeconfig, tmp_path):
    return Client(kubeconfig, tmp_path / "client")


@pytest.fixture
def any_hub(tmp_path):
    """It gives one tiny model under any name."""
    with contextlib.closing(Hub(tmp_path)) as hub:
        hub.folder = build_model(tmp_path / "model")
        yield hub


@pytest.fixture
def node(kube, any_hub, tmp_path):
    # What Services of these names put in a pod, unless its links are turned off.
    links = {f"SHARDWELL{name}_PORT": "tcp://10.96.0.9:8000" for name in ("", "_CLUSTER")}
    with Node(kube, tmp_path / "node", {"HF_ENDPOINT": any_hub.url} | links) as node:
        yield node
