"""Several hosts on one machine, as namespaces on a bridge. It needs iproute2 and util-linux.

Nothing here touches the machine's own network: the bridge is in a namespace too.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Optional

GATEWAY = "10.77.0.1"
# This variable holds the pid of a process that has entered its private network.
INSIDE = "SHARDWELL_IN_NAMESPACE"
UNSHARE = ["unshare", "--map-root-user", "--net"]
IP = shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin") or "ip"


def namespace_problem() -> Optional[str]:
    """Returns what keeps this machine from making hosts, or None if nothing does."""
    script = f"{IP} link add type bridge && {IP} link add type veth && mount -t tmpfs none /dev/shm"
    try:
        probe = subprocess.run(
            [*UNSHARE, "--mount", "sh", "-c", script], capture_output=True, text=True, check=False
        )
    except OSError as error:
        return str(error)
    return probe.stderr.strip() if probe.returncode else None


def ip(words: str, prefix: tuple[str, ...] = ()) -> None:
    """Runs `ip WORDS`, through the command `prefix` if there is one."""
    subprocess.run([*prefix, IP, *words.split()], check=True)


def enter_private_network() -> None:
    """Starts this program again in a network that has only loopback, and a bridge at GATEWAY.

    The program must call this again when it has restarted, and that call returns.
    """
    if os.environ.get(INSIDE) != str(os.getpid()):
        if problem := namespace_problem():
            sys.exit(f"this machine cannot make network namespaces: {problem}")
        os.environ[INSIDE] = str(os.getpid())
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    ip("link set lo up")
    ip("link add hub type bridge")
    ip(f"address add {GATEWAY}/24 dev hub")
    ip("link set hub up")


class Host(contextlib.ExitStack):
    """A host with its own name, address and /dev/shm. It shares the machine's other files."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.name = f"host{number}"
        self.address = f"10.77.0.{number + 2}"
        script = f"hostname {self.name} && mount -t tmpfs none /dev/shm && echo && exec cat"
        words = ["unshare", "--net", "--uts", "--mount", "sh", "-c", script]
        pipe = subprocess.PIPE
        holder = self.enter_context(subprocess.Popen(words, stdin=pipe, stdout=pipe))
        assert holder.stdout and holder.stdout.readline()
        self._enter = ("nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount")
        ip(f"link add {self.name} type veth peer name eth0 netns {holder.pid}")
        ip(f"link set {self.name} master hub up")
        for words_inside in ("link set lo up", "link set eth0 up"):
            ip(words_inside, self._enter)
        ip(f"address add {self.address}/24 dev eth0", self._enter)

    def start(self, *words: str) -> None:
        """Starts a program on this host. It runs until the host is closed."""
        process = self.enter_context(subprocess.Popen([*self._enter, *words]))
        self.callback(process.terminate)

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Drops all of this host's packets, in both directions, while the context lasts."""
        ip(f"link set {self.name} nomaster")
        try:
            yield
        finally:
            ip(f"link set {self.name} master hub")

    @contextlib.contextmanager
    def cut_off_from(self, others: list["Host"]) -> Iterator[None]:
        """Drops this host's packets to `others` while the context lasts.

        It still reaches GATEWAY.
        """
        with contextlib.ExitStack() as routes:
            for other in others:
                ip(f"route add blackhole {other.address}", self._enter)
                routes.callback(ip, f"route del blackhole {other.address}", self._enter)
            yield
