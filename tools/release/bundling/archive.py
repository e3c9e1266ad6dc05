"""Writes a folder as a .tar.gz."""

import os
import secrets
import tarfile
from pathlib import Path


def normalize_member(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Makes a member root's and readable by all, whoever packed it and under whatever umask."""
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.mtime = int(member.mtime)
    return member


def write_archive(folder: Path, file: Path) -> None:
    """Packs `folder`. Either `file` is replaced by a whole archive, or it is left as it was."""
    partial = file.with_name(f".partial-{secrets.token_hex(6)}")
    try:
        with partial.open("xb") as stream:
            with tarfile.open(file.name, "w:gz", stream, compresslevel=6) as archive:
                archive.add(folder, folder.name, filter=normalize_member)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
