"""Run through tools/test, which builds the binary and generates the Python client."""

import contextlib
import os
from pathlib import Path

import pytest
import tiny
from harness import BINARY, REAL_MODEL, Process, Server, flags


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


class Launcher(contextlib.ExitStack):
    def serve(self, model, **options):
        server = self.coordinator(model, command="serve", **options)
        server.wait_for_log("ready: ")
        return server

    def coordinator(self, model, command="coordinator", **options):
        return self.enter_context(contextlib.closing(Server(model, command, **options)))

    def worker(self, server, env=None, binary=BINARY, **options):
        words = flags(**{"coordinator": server.cluster_address, "threads": 1} | options)
        process = Process("worker", *words, env=env, binary=binary)
        return self.enter_context(contextlib.closing(process))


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
def real_server():
    with Launcher() as launcher:
        yield launcher.serve(REAL_MODEL, tensor_parallel_size=2)


@pytest.fixture
def client(real_server):
    with real_server.openai() as client:
        yield client
