"""A network namespace from which a program can reach only some ports of this machine's loopback.

It is for tests in which a fault could otherwise send a request to AWS, or to a cloud machine's
metadata service. Run as a script, this file makes such a namespace, or runs a command in one.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading

from support import user_namespace

SCRIPT = user_namespace.script(__name__)
# The ioctl that sets an interface's flags, and the flag that brings it up.
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@contextlib.contextmanager
def private_network(*ports):
    """Yields the words that come before a command, to run it where only `ports` lead anywhere."""
    # The script runs this file too, and can import neither of these.
    import pytest

    from support.tunnels import relay

    def pass_on(client, port):
        with client, contextlib.suppress(OSError):  # noqa: SIM117 (a refusal is suppressed too)
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                relay(client, upstream)

    def accept(listener, port):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=pass_on, args=[listener.accept()[0], port]).start()

    with contextlib.ExitStack() as stack:
        ours, theirs = socket.socketpair()
        command = [*SCRIPT, "hold", *map(str, ports)]
        with theirs:
            holder = stack.enter_context(subprocess.Popen(command, stdin=theirs))
        stack.enter_context(ours)
        said, descriptors, *_ = socket.recv_fds(ours, 1024, len(ports))
        if said.startswith(b"forbidden"):
            pytest.skip(f"a network namespace is {said.decode()}")
        assert len(descriptors) == len(ports)
        for descriptor, port in zip(descriptors, ports, strict=True):
            listener = stack.enter_context(socket.socket(fileno=descriptor))
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=accept, args=[listener, port]).start()
        yield [*SCRIPT, "enter", str(holder.pid)]


def hold(*ports):
    """Makes the namespace, sends its listening sockets over stdin, and stays until that closes."""
    parent = socket.socket(fileno=0)
    try:
        user_namespace.enter(os.CLONE_NEWNET, os.getuid(), os.getgid())
        fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        parent.sendall(f"forbidden by the kernel: {error}".encode())
        return
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports]
    socket.send_fds(parent, [b"ready"], [listener.fileno() for listener in listeners])
    parent.recv(1)


def enter(holder, *command):
    """Becomes `command`, in the namespace of the process `holder`."""
    for kind in ("user", "net"):
        os.setns(os.open(f"/proc/{holder}/ns/{kind}", os.O_RDONLY))
    os.execvp(command[0], command)


def main():
    {"hold": hold, "enter": enter}[sys.argv[1]](*sys.argv[2:])
