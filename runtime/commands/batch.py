"""Measure many files: find them, overlap their work, write their outputs, and resume."""

import hashlib
import io
import json
import os
import re
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analyzer import Analyzer
from ..errors import InputError
from ..files import write_atomically
from ..quiet import quietly
from ..read import read_film
from ..read.film import Film
from ..result import RESULT_FORMAT, Result
from ..version import __version__

if TYPE_CHECKING:
    from pydicom import Dataset

# DICOM files have any name or none, so a folder's files are tried unless they are known not to be.
NOT_FILMS = re.compile(
    r"^\.|^DICOMDIR$|\.(txt|csv|tsv|jsonl?|xml|html?|md|log|ini|db|mat|pdf|xlsx?|docx?|zip)$"
    r"|-[0-9a-f]{12}\.(overlay\.png|sr\.dcm|sc\.dcm)$",
    re.IGNORECASE,
)


def _dicom_bytes(dataset: "Dataset") -> bytes:
    buffer = io.BytesIO()
    with quietly("The source's header cannot be written into a DICOM file"):
        dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


OUTPUTS: dict[str, Callable[[Result, Film], bytes]] = {
    "overlay.png": lambda result, film: result.overlay_png(film),
    "sr.dcm": lambda result, film: _dicom_bytes(result.structured_report(film)),
    "sc.dcm": lambda result, film: _dicom_bytes(result.secondary_capture(film)),
}


@dataclass(frozen=True)
class Outcome:
    source: str
    result: Result | str  # a string is an error's message
    outputs: tuple[Path, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        if isinstance(self.result, str):
            fields = {"format": RESULT_FORMAT, "status": "error", "error": self.result}
        else:
            fields = {**self.result.to_dict(), "outputs": [str(path) for path in self.outputs]}
        return {"source": self.source, **fields}


def find_films(paths: Sequence[str]) -> list[str | Outcome]:
    """Files in order, with an error in the place of each folder that is empty or unreadable."""
    found: list[str | Outcome] = []
    walked = set()

    def note(error: OSError) -> None:
        found.append(Outcome(error.filename, f"The folder cannot be read: {error.strerror}."))

    for path in paths:
        if not os.path.isdir(path):
            found.append(path)
        elif os.path.realpath(path) not in walked:
            before = len(found)
            for folder, folders, names in os.walk(path, onerror=note, followlinks=True):
                if (real := os.path.realpath(folder)) in walked:  # links can form a loop
                    folders.clear()
                    continue
                walked.add(real)
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                found += [os.path.join(folder, n) for n in sorted(names) if not NOT_FILMS.search(n)]
            if len(found) == before:
                found.append(Outcome(path, "The folder holds no film."))
    return found


@dataclass(frozen=True)
class Batch:
    analyzer: Analyzer
    keywords: dict[str, Any] = field(default_factory=dict)  # of `Analyzer.analyze`
    out: Path | None = None
    outputs: Sequence[str] = ()  # keys of `OUTPUTS`
    resume: bool = False

    def run(self, films: Sequence[str | Outcome], workers: int) -> Generator[Outcome, None, None]:
        """Outcomes in the order of `films`. Only a few films are in memory at once."""
        sources = {os.path.realpath(film) for film in films if isinstance(film, str) and self.out}
        pending: deque[Future[Outcome]] = deque()
        pool = ThreadPoolExecutor(workers)
        try:
            for film in films:
                pending.append(pool.submit(self._outcome, film, sources))
                if len(pending) > 4 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _outcome(self, source: str | Outcome, sources: set[str]) -> Outcome:
        if isinstance(source, Outcome):
            return source
        try:
            if self.out is None:
                return Outcome(source, self.analyzer.analyze(source, **self.keywords))
            return self._measure_and_write(source, self.out, sources)
        except InputError as error:
            return Outcome(source, str(error))

    def _measure_and_write(self, source: str, out: Path, sources: set[str]) -> Outcome:
        # The digest keeps equal names apart, and is the same in every run. The name is cut to
        # leave room for it within a file system's 255 bytes.
        stem = f"{Path(source).stem[:50].lstrip('.')}-{_digest(os.path.realpath(source))}"
        record = out / f"{stem}.json"
        paths = {kind: out / f"{stem}.{kind}" for kind in self.outputs}
        written = (*paths.values(), record)
        if any(os.path.realpath(path) in sources for path in written):
            raise InputError("An output would replace one of the sources; choose another --out.")
        stamp = self._stamp(source)
        done = self.resume and all(path.is_file() for path in written)
        if done and (earlier := _stored_result(record, stamp)):
            return Outcome(source, earlier, written)

        film = read_film(source, **self.keywords, threads=self.analyzer.threads)
        result = self.analyzer.analyze(film)
        contents = {path: OUTPUTS[kind](result, film) for kind, path in paths.items()}
        outcome = Outcome(source, result, written)
        # The record goes last: it is the proof that the rest is there.
        contents[record] = json.dumps({**outcome.to_dict(), "stamp": stamp}).encode()
        for path, content in contents.items():
            write_atomically(path, content)
        return outcome

    def _stamp(self, source: str) -> str:
        """Changes with the file, the model or the options, so that nothing stale is resumed."""
        state = os.stat(source) if os.path.exists(source) else None
        file = state and (state.st_size, state.st_mtime_ns, state.st_ino)
        settings = (self.analyzer.info.identity, __version__, self.keywords, self.outputs)
        return _digest(repr((file, settings)))


def _stored_result(record: Path, stamp: str) -> Result | None:
    try:
        fields = json.loads(record.read_bytes())
        return Result.from_dict(fields) if fields["stamp"] == stamp else None
    except (ValueError, KeyError, TypeError):
        return None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
