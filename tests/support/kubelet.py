"""Runs a namespace's pods as local processes, in place of a kubelet and a container runtime.

A pod gets its own host name, user, process ids, mounts and read-only root from bubblewrap. In
place of a network it gets an address on loopback, which is also what its 0.0.0.0 becomes.
"""

import base64
import contextlib
import http.client
import json
import os
import random
import re
import signal
import ssl
import subprocess
from pathlib import Path

import pytest

from lib.server import NO_INSTANCE_METADATA
from support.control_plane import programs, wait_for
from support.harness import BINARY, PATIENCE

ROLE = "shardwell/role"
HOST_FOLDERS = ["/usr", "/lib", "/lib64", "/sys", "/etc/ld.so.cache"]


def selects(labels, item):
    """Returns whether a Kubernetes object has all of these labels."""
    return labels.items() <= item["metadata"]["labels"].items()


def expand(word, env):
    """Replaces $(NAME) by the variable's value and $$ by $, as the kubelet does."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", word)


class Pod:
    """A pod of one container, run in a sandbox. `item` is its Kubernetes object."""

    def __init__(self, node, item, ip):
        self.item, self.ip, self.name = item, ip, item["metadata"]["name"]
        self.spec = item["spec"]
        (self.container,) = self.spec["containers"]
        self.folder = node.folder / self.name
        self.folder.mkdir()
        self._node = node
        self.process = self.pid = None

    def start(self):
        env = self._environment()
        words = [*self.container["command"], *self.container["args"]]
        words = [expand(word, env).replace("0.0.0.0", self.ip) for word in words]
        read, write = os.pipe()
        command = [f"{programs()}/bwrap", "--info-fd", str(write), *self._sandbox(), "--", *words]
        with (self.folder / "log").open("a") as log, open(read) as info:
            self.process = subprocess.Popen(command, env=env, stderr=log, pass_fds=[write])
            os.close(write)
            self.pid = json.load(info)["child-pid"]

    def _environment(self):
        gpus = self.container["resources"].get("limits", {}).get("nvidia.com/gpu", "0")
        env = self._node.env | {"PATH": "/opt/shardwell/bin", "SHARDWELL_EMULATOR_GPUS": gpus}
        labels = self.item["metadata"].get("labels", {})
        fields = {f"metadata.labels['{name}']": value for name, value in labels.items()}
        fields["status.podIP"] = self.ip
        for source in self.container.get("envFrom", []):
            env |= self._node.secret(source["secretRef"]["name"])
        for entry in self.container["env"]:
            source = entry.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                secret = self._node.secret(reference["name"])
                if reference["key"] in secret or not reference.get("optional"):
                    env[entry["name"]] = secret[reference["key"]]
            elif source:
                env[entry["name"]] = fields[source["fieldRef"]["fieldPath"]]
            else:
                env[entry["name"]] = expand(entry["value"], env)
        tag = self.container["image"].rsplit(":", 1)[1]
        return env | self._node.env_of_tag.get(tag, {}) | NO_INSTANCE_METADATA

    def _sandbox(self):
        """Returns bubblewrap's arguments for the pod's user, mounts and namespaces."""
        security = self.spec["securityContext"]
        words = ["--unshare-user", "--unshare-pid", "--unshare-uts", "--unshare-ipc", "--as-pid-1"]
        words += ["--die-with-parent", "--hostname", self.name, "--proc", "/proc", "--dev", "/dev"]
        words += ["--uid", str(security["runAsUser"]), "--gid", str(security["runAsGroup"])]
        for mount in self.container["volumeMounts"]:
            kind = "--ro-bind" if mount.get("readOnly") else "--bind"
            words += [kind, self.volume(mount["name"]), mount["mountPath"]]
        for path in [*HOST_FOLDERS, os.environ["SHARDWELL_TOOLCHAIN_DIR"]]:
            words += ["--ro-bind-try", path, path]
        words += self._node.mounts
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            words += ["--remount-ro", "/"]
        return words

    def volume(self, name):
        """Returns the folder on this machine that holds one of the pod's volumes."""
        (volume,) = (volume for volume in self.spec["volumes"] if volume["name"] == name)
        if claim := volume.get("persistentVolumeClaim"):
            return self._node.claim(claim["claimName"])
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        if "emptyDir" not in volume:
            for key, text in self._node.secret(volume["secret"]["secretName"]).items():
                (folder / key).write_text(text)
        return folder

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def port(self, name):
        return next(p["containerPort"] for p in self.container["ports"] if p["name"] == name)

    def passes(self, probe):
        """Returns whether the "startup", "readiness" or "liveness" probe passes."""
        assert self.process.poll() is None, self.log
        return self.answers(probe)

    def answers(self, probe):
        """Like `passes`, for a pod that may be ending."""
        get = self.container[probe + "Probe"]["httpGet"]
        place = {"host": self.ip, "port": self.port(get["port"]), "timeout": PATIENCE}
        if get["scheme"] == "HTTPS":
            client = http.client.HTTPSConnection(**place, context=ssl._create_unverified_context())
        else:
            client = http.client.HTTPConnection(**place)
        with contextlib.closing(client), contextlib.suppress(ConnectionError):
            client.request("GET", get["path"])
            return 200 <= client.getresponse().status < 400
        return False

    def kill_inside(self, pid):
        """Kills the child of the pod's first process that has this pid inside the pod."""
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if re.search(
                    rf"PPid:\t{self.pid}\n.*NSpid:[\t\d]*\t{pid}\n", status.read_text(), re.S
                ):
                    return os.kill(int(status.parent.name), signal.SIGKILL)
        raise AssertionError(f"{self.name} has no process {pid}")

    def signal(self, how):
        if self.process.poll() is None:
            os.kill(self.pid, how)

    def wait(self):
        return self.process.wait(PATIENCE)


class Node(contextlib.ExitStack):
    """Runs the pods of the client's namespace, and kills them when it is closed.

    Every container gets `env`, unless its own variables override it. All images have the same
    program, but a test can make them differ by variables in `env_of_tag`, which override those.
    """

    def __init__(self, client, folder, env):
        super().__init__()
        sandbox = [f"{programs()}/bwrap", "--unshare-user", "--unshare-pid", "--bind", "/", "/"]
        trial = subprocess.run(
            [*sandbox, "--proc", "/proc", "true"], capture_output=True, text=True
        )
        if trial.returncode != 0:
            pytest.skip(f"this kernel allows no user namespaces: {trial.stderr.strip()}")
        self.client, self.folder, self.pods = client, folder, []
        self._subnet = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        (folder / "etc").mkdir(parents=True)
        (folder / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
        (folder / "wire").mkdir()
        self.mounts = ["--ro-bind", BINARY, "/opt/shardwell/bin/shardwell"]
        self.mounts += ["--ro-bind", os.environ["SHARDWELL_EMULATOR_LIBRARY"], "/opt/emulator.so"]
        for name in ("hosts", "resolv.conf"):
            self.mounts += ["--ro-bind", folder / "etc" / name, f"/etc/{name}"]
        # The emulator's NCCL sends through files in TMPDIR.
        self.mounts += ["--bind", folder / "wire", "/wire"]
        self.env = env | {"SHARDWELL_CUDA_LIBRARY": "/opt/emulator.so", "TMPDIR": "/wire"}
        self.env_of_tag = {}
        self._items = []

    def of_kind(self, kind):
        """Returns the namespace's objects of one kind, as of when pods were last started."""
        return [item for item in self._items if item["kind"] == kind]

    def _named(self, kind, name):
        (item,) = (item for item in self.of_kind(kind) if item["metadata"]["name"] == name)
        return item

    def secret(self, name):
        """Returns a Secret's decoded values."""
        return {
            k: base64.b64decode(v).decode() for k, v in self._named("Secret", name)["data"].items()
        }

    def claim(self, name):
        """Returns the folder that stands in for a PersistentVolumeClaim."""
        assert self._named("PersistentVolumeClaim", name)["spec"]["accessModes"] == [
            "ReadWriteMany"
        ]
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def sync(self):
        """Waits until the controllers have made all pods. Starts the new ones, and returns them."""
        count = sum(item["spec"]["replicas"] for item in self.client.items("deployments"))
        wait_for(lambda: len(self.client.items("pods")) == count)
        return self.start_new(self.client.items("pods"))

    def start_new(self, items):
        """Starts those of these pod objects that it has not run yet, and returns them."""
        known = [pod.name for pod in self.pods]
        items = [item for item in items if item["metadata"]["name"] not in known]
        if not items:
            return []
        resources = ("services", "secrets", "persistentvolumeclaims")
        self._items = [item for resource in resources for item in self.client.items(resource)]
        new = [
            Pod(self, item, f"{self._subnet}.{len(known) + i + 1}") for i, item in enumerate(items)
        ]
        self.pods += new
        hosts = ["127.0.0.1 localhost\n"]
        for service in self.of_kind("Service"):
            # Any other Service has no endpoint until its pod is ready.
            if service["spec"].get("publishNotReadyAddresses"):
                name = service["metadata"]["name"]
                hosts += [f"{pod.ip} {name}\n" for pod in self.selected_by(name)[-1:]]
        (self.folder / "etc/hosts").write_text("".join(hosts))
        for pod in new:
            pod.start()
            self.callback(self._end, pod)
        return new

    def _end(self, pod):
        pod.signal(signal.SIGKILL)
        pod.wait()
        print(f"{pod.name}:\n{pod.log}")
        assert not re.search("Sanitizer|runtime error|Check failed", pod.log)

    def selected_by(self, service):
        """Returns the pods that a Service selects, oldest first. Some may have ended."""
        selector = self._named("Service", service)["spec"]["selector"]
        return [pod for pod in self.pods if selects(selector, pod.item)]

    def endpoint(self, service, port_name, pod=None):
        """Returns the address and port behind a Service's port, on `pod` or else its newest pod."""
        spec = self._named("Service", service)["spec"]
        pod = pod or self.selected_by(service)[-1]
        (port,) = (port for port in spec["ports"] if port["name"] == port_name)
        assert pod.port(port["targetPort"]) == port["port"]
        return pod.ip, port["port"]

    def running(self, role, number=None):
        """Returns the live pods of the role "coordinator" or "worker".

        With a `number`, it returns only those that belong to that coordinator.
        """
        labels = {ROLE: role} | ({} if number is None else {"shardwell/coordinator": str(number)})
        pods = (pod for pod in self.pods if selects(labels, pod.item))
        return [pod for pod in pods if pod.process and pod.process.poll() is None]

    def replace(self, pod):
        """Waits for a pod to end and deletes it. Starts its successor, and returns that."""
        pod.wait()
        self.client.run(f"kubectl delete pod {pod.name}")
        (successor,) = self.sync()
        return successor

    def wait_until_ready(self):
        for pod in self.running("worker") + self.running("coordinator"):
            wait_for(lambda pod=pod: pod.passes("startup") and pod.passes("readiness"))
            assert pod.passes("liveness")
