"""A read-only root file system that holds only what a test puts there, as a container's does.

Run as a script, this enters one in a user namespace and becomes the program, with the same pid.
"""

import ctypes
import dataclasses
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from support import user_namespace

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 4096, 16384
# A user namespace may not clear these mount flags. statvfs and mount give them the same numbers.
LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
# The exit code when the kernel does not allow the namespaces.
FORBIDDEN = 77
DEVICES = ["/dev/null", "/dev/urandom", "/proc"]


@dataclasses.dataclass
class Root:
    """Describes a root file system, and a program to run in it.

    `files` and `volumes` map paths inside to paths outside, and `links` map paths inside to the
    targets of symbolic links. Only volumes can be written.
    """

    scratch: Path
    program: str
    files: dict
    volumes: dict = dataclasses.field(default_factory=dict)
    links: dict = dataclasses.field(default_factory=dict)
    env: dict = dataclasses.field(default_factory=dict)
    cwd: str = "/"
    uid: int = 54321
    gid: int = 54321

    def launcher(self):
        """Writes and returns a script that runs `program` inside, with only `env` set.

        It adds the variable that keeps the program from a cloud machine's metadata service.
        """
        # The script that enters the root runs this file, and cannot import the harness.
        from lib.server import NO_INSTANCE_METADATA

        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "root").mkdir()
        settings = dataclasses.asdict(self) | {"scratch": folder / "root"}
        settings["env"] |= NO_INSTANCE_METADATA
        (folder / "settings").write_text(json.dumps(settings, default=str))
        words = shlex.join([*user_namespace.script(__name__), str(folder / "settings")])
        (folder / "launch").write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (folder / "launch").chmod(0o755)
        return folder / "launch"


def mount(source, target, flags, kind=""):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(*map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), None) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


def make_read_only(path):
    mount("", path, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(path).f_flag & LOCKED)


def enter_namespaces(root):
    """Becomes the root's user in new namespaces, and mounts an empty file system to fill."""
    try:
        user_namespace.enter(os.CLONE_NEWNS, root.uid, root.gid)
        mount("root", root.scratch, 0, "tmpfs")
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(FORBIDDEN)


def populate(root):
    """Mounts the files and volumes, makes the links, and makes the rest read-only."""

    def place(inside):
        path = Path(root.scratch + inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    for inside, outside in ({path: path for path in DEVICES} | root.files | root.volumes).items():
        path = place(inside)
        if Path(outside).is_dir():
            path.mkdir()
        else:
            path.touch()
        mount(outside, path, MS_BIND | MS_REC)
        if inside in root.files:
            make_read_only(path)
    for inside, target in root.links.items():
        place(inside).symlink_to(target)
    place("/dev/shm").mkdir()
    mount("shm", place("/dev/shm"), 0, "tmpfs")
    make_read_only(root.scratch)


def main():
    root = Root(**json.loads(Path(sys.argv[1]).read_text()))
    enter_namespaces(root)
    populate(root)
    os.chroot(root.scratch)
    os.chdir(root.cwd)
    # A user other than root loses the namespace's capabilities here.
    os.execvpe(root.program, [root.program, *sys.argv[2:]], root.env)
