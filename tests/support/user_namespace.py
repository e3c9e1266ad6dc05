"""Enters a user namespace. Scripts import this too, so it needs only the standard library."""

import os
import sys
from pathlib import Path


def script(module):
    """Returns the words that run a module of this package, whatever the environment says."""
    code = f"import sys; sys.path[:0] = [{str(Path(__file__).parents[1])!r}]; "
    return [sys.executable, "-I", "-S", "-c", code + f"from {module} import main; main()"]


def enter(flags, uid, gid):
    """Becomes this user in a new user namespace, and in the others that `flags` name."""
    outer_uid, outer_gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | flags)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {outer_uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {outer_gid} 1")
