"""The node's queues on disk. All its state is here, so it may be killed at any moment.

    waiting/ID.N.dcm         a film, of which N analyses have begun and not ended
    outgoing/ID.KIND.dcm     a report or an overlay that the PACS has not yet taken
    failed/NAME, NAME.txt    either of those, set aside, and why

An ID is the time of arrival and a random part. Nothing in it comes from a sender.
"""

import errno
import fcntl
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import write_atomically

MARKER = "vldet-spool-1"  # names the layout's version, and is locked by the running node
# Room for one film's outputs, or a disk full of waiting films could never be emptied.
RESERVE_BYTES = 16 * 2**20


class Spool:
    def __init__(self, folder: Path):
        self.folder = folder
        self.waiting, self.outgoing = folder / "waiting", folder / "outgoing"
        self.failed = folder / "failed"
        self.film_arrived, self.output_ready = threading.Event(), threading.Event()
        self._trouble = folder / "pacs.txt"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the spool if it is new, and hold it for this node alone."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        names = set(os.listdir(self.folder)) - {"lost+found"}
        if names and MARKER not in names:
            raise InputError(f"{self.folder} holds other files; give the spool an empty folder.")
        self.folder.chmod(0o700)
        (self.folder / MARKER).touch(0o600)
        with (self.folder / MARKER).open("r+") as marker:
            if not _lock(marker, fcntl.LOCK_EX):
                raise InputError(f"Another node is using the spool {self.folder}.")
            for queue in (self.waiting, self.outgoing, self.failed):
                queue.mkdir(0o700, exist_ok=True)
            for partial in self.folder.rglob(".*.partial"):
                partial.unlink()
            _sync(self.folder)
            _sync(self.folder.parent)
            yield

    def accept(self, content: bytes) -> str:
        """Put a film on disk so that it outlasts a power cut, and return its ID."""
        if shutil.disk_usage(self.waiting).free < len(content) + RESERVE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        film_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(3)}"
        _write(self.waiting / f"{film_id}.0.dcm", content)
        self.film_arrived.set()
        return film_id

    def films(self) -> list[Path]:
        """By arrival, but those that may have caused a crash come last."""
        return sorted(_files(self.waiting), key=attempts)

    def outputs(self) -> list[Path]:
        return _files(self.outgoing)

    def count_attempts(self, film: Path, count: int) -> Path:
        return _move(film, film.with_name(f"{id_of(film)}.{count}.dcm"))

    def finish(self, film: Path, outputs: dict[str, bytes]) -> None:
        """Exchange a film for its outputs."""
        for kind, content in outputs.items():
            _write(self.outgoing / f"{id_of(film)}.{kind}.dcm", content)
            self.output_ready.set()
        film.unlink()

    def set_aside(self, file: Path, reason: str) -> None:
        _write(self.failed / f"{file.name}.txt", reason.encode())
        _move(file, self.failed / file.name)

    def note_pacs(self, trouble: str | None) -> None:
        """Leave word of why outputs are not leaving, for `status`."""
        with suppress(OSError):  # delivery is what empties a full disk, so it must go on
            if trouble:
                _write(self._trouble, trouble.encode())
            else:
                self._trouble.unlink(missing_ok=True)

    def retry(self) -> int:
        """Queue all that was set aside again, and return how many that is."""
        self._check_exists()
        files = _files(self.failed)
        for file in files:
            is_film = part_of(file) == "film"
            queued = self.waiting / f"{id_of(file)}.0.dcm" if is_film else self.outgoing / file.name
            _move(file, queued)
            Path(f"{file}.txt").unlink(missing_ok=True)
        return len(files)

    def status(self) -> dict[str, Any]:
        """What waits, what failed and why. It holds no patient data."""
        self._check_exists()
        with (self.folder / MARKER).open() as marker:
            running = not _lock(marker, fcntl.LOCK_SH)
        outgoing = [_describe(file) for file in self.outputs()]
        return {
            "format": 1,
            "running": running,
            "waiting": [_describe(file) for file in self.films()],
            "outgoing": outgoing,
            "pacs_trouble": _read_note(self._trouble) if outgoing else None,
            "failed": [
                {**_describe(file), "reason": _read_note(Path(f"{file}.txt"))}
                for file in _files(self.failed)
            ],
        }

    def _check_exists(self) -> None:
        try:
            (self.folder / MARKER).stat()
        except OSError as error:
            raise InputError(f"No spool can be read at {self.folder}: {error.strerror}.") from None


def id_of(file: Path) -> str:
    return file.name.split(".")[0]


def part_of(file: Path) -> str:
    """One of "film", "report" and "overlay"."""
    part = file.name.split(".")[1]
    return "film" if part.isdecimal() else part


def attempts(film: Path) -> int:
    return int(film.name.split(".")[1])


def _files(queue: Path) -> list[Path]:
    return sorted(queue.glob("[0-9]" * 8 + "T*-*.*.dcm"))


def _describe(file: Path) -> dict[str, str]:
    arrived = datetime.strptime(file.name[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
    return {
        "id": id_of(file),
        "part": part_of(file),
        "arrived": arrived.isoformat(),
        "file": str(file),
    }


def _read_note(path: Path) -> str | None:
    try:
        return path.read_text("utf-8")
    except FileNotFoundError:
        return None


def _lock(file: Any, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _write(path: Path, content: bytes) -> None:
    write_atomically(path, content, mode=0o600)
    _sync(path.parent)


def _move(file: Path, target: Path) -> Path:
    file.replace(target)
    _sync(target.parent)
    return target


def _sync(folder: Path) -> None:
    """A file's name is safe only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
