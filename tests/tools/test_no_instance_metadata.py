"""Each way in which a test or a tool starts a program keeps it from EC2's metadata service."""

import os
import subprocess
import sys
import types

import pytest

import lib.server
from gpu_check.host import Host
from support.harness import PATIENCE, ROOT
from support.kubelet import Pod
from support.minimal_root import FORBIDDEN, Root

NAME = "AWS_EC2_METADATA_DISABLED"


def output(*words, env):
    return subprocess.check_output(words, env=env, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("env", [None, {}, {NAME: "false"}])
def test_the_harness_sets_the_variable_in_any_environment(monkeypatch, env):
    monkeypatch.delenv(NAME)
    with lib.server.Process(["/usr/bin/env"], env) as process:
        process.process.wait(PATIENCE)
        assert f"{NAME}=true" in process.log.splitlines()


def test_a_tool_that_imports_the_harness_sets_it_for_all_its_children():
    script = "import os, lib.server; os.system('/usr/bin/env')"
    printed = output(sys.executable, "-c", script, env={"PYTHONPATH": ROOT / "tools"})
    assert f"{NAME}=true" in printed.splitlines()


def test_gpu_check_sets_it(monkeypatch, tmp_path):
    monkeypatch.delenv(NAME)
    assert Host(tmp_path, "cpu", tmp_path, None).env[NAME] == "true"


def test_a_pod_has_it(tmp_path):
    container = {"image": "shardwell:1", "resources": {}, "env": [{"name": NAME, "value": "false"}]}
    item = {"metadata": {"name": "pod"}, "spec": {"containers": [container]}}
    pod = Pod(types.SimpleNamespace(folder=tmp_path, env={}, env_of_tag={}), item, "127.0.0.1")
    assert pod._environment()[NAME] == "true"


def test_a_minimal_root_has_it(tmp_path):
    folders = {path: path for path in ("/usr", "/lib", "/lib64") if os.path.exists(path)}
    launcher = Root(tmp_path, "/usr/bin/env", folders).launcher()
    ran = subprocess.run([launcher], capture_output=True, text=True, timeout=PATIENCE, check=False)
    if ran.returncode == FORBIDDEN:
        pytest.skip(f"the kernel forbids user namespaces, or mounts in them: {ran.stderr}")
    assert ran.stdout == f"{NAME}=true\n", ran.stderr
