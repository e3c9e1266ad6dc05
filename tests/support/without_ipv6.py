"""Runs its arguments as a command that cannot open IPv6 sockets.

Chromium looks for a route to the internet by connecting a UDP socket to a public IPv6 address, and
has no flag against that.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

SOCKET_SYSCALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
# These are from linux/prctl.h, linux/seccomp.h and linux/filter.h.
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 0x50000, 0x7FFF0000
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NUMBER_OFFSET, FIRST_ARGUMENT_OFFSET = 0, 16

# An instruction is its code, how many to skip if true and if false, and its operand.
FILTER = [
    (LOAD, 0, 0, NUMBER_OFFSET),
    (JUMP_IF_EQUAL, 0, 3, SOCKET_SYSCALL),
    (LOAD, 0, 0, FIRST_ARGUMENT_OFFSET),
    (JUMP_IF_EQUAL, 0, 1, socket.AF_INET6),
    (RETURN, 0, 0, SECCOMP_RET_ERRNO | errno.EAFNOSUPPORT),
    (RETURN, 0, 0, SECCOMP_RET_ALLOW),
]

if __name__ == "__main__":
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in FILTER))
    program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(
        PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program
    ):
        sys.exit(f"cannot install a seccomp filter: {os.strerror(ctypes.get_errno())}")
    os.execvp(sys.argv[1], sys.argv[1:])
