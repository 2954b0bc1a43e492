"""Atomic writes."""

import errno
import io
import os
import re
import shutil
import stat
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]

PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")


def write_atomically(path: PathLike, content: bytes | IO[bytes], mode: int = 0o666) -> None:
    """Leave the whole file or the old one, whenever the process dies.

    A symbolic link is written through. A file that is replaced keeps its owner and permissions;
    a new one gets `mode`, less the umask.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    source = io.BytesIO(content) if isinstance(content, bytes) else content
    while not _try_to_write(target, source, mode):
        pass


def remove_partials(folder: PathLike) -> None:
    """Remove what killed writers left. A writer that is still at work starts its file again."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if PARTIAL.fullmatch(entry.name):
                with suppress(FileNotFoundError, PermissionError):  # gone, or another user's
                    os.unlink(entry.path)


def check_writable(folder: Path) -> None:
    """Make the folder, and raise now the `OSError` that writing into it would raise later."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def _try_to_write(target: Path, source: IO[bytes], mode: int) -> bool:
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # renaming would replace a device or a pipe itself
        raise OSError(errno.EINVAL, "Not a regular file", str(target))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    first_mode = 0o600 if old else mode
    try:
        with open(partial, "xb", opener=lambda name, how: os.open(name, how, first_mode)) as file:
            try:
                if old:
                    _copy_access(target, old, partial)
                    os.utime(partial)
                source.seek(0)
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
                file.close()
                partial.replace(target)
            except FileNotFoundError:  # `remove_partials` in another process took it
                return False
        return True
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(target: Path, old: os.stat_result, partial: Path) -> None:
    new = partial.stat()
    if new.st_gid != old.st_gid:
        with suppress(PermissionError):  # only the group's members may
            os.chown(partial, -1, old.st_gid)
    if new.st_uid != old.st_uid:
        with suppress(PermissionError):  # only root may
            os.chown(partial, old.st_uid, -1)
    shutil.copystat(target, partial)  # access control lists too
    if partial.stat().st_gid != old.st_gid:  # one group's rights must not pass to another
        partial.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
