"""Measure many files: find them, overlap their work, write their outputs, and resume."""

import json
import os
import re
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analyzer import Analyzer
from ..errors import BackendError, InputError
from ..measure.stored import RESULT_FORMAT
from ..read import read_film
from ..read.film import Film
from ..result import Result
from ..version import __version__
from ..write.table import Row, identifier_cells
from .out_folder import DRAFT, DRAFT_PICTURE, RECORD, FilmFiles, digest, output_paths, stem_of

if TYPE_CHECKING:
    from pydicom import Dataset

# DICOM files have any name or none, so a folder's files are tried unless they are known not to be.
NOT_FILMS = re.compile(
    r"^\.|^DICOMDIR$|\.(txt|csv|tsv|jsonl?|xml|html?|md|log|ini|db|mat|pdf|xlsx?|docx?|zip)$"
    r"|-[0-9a-f]{12}\.(overlay\.png|labelme\.png|sr\.dcm|sc\.dcm)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Outcome:
    source: str
    result: Result | str  # a string is an error's message
    outputs: tuple[Path, ...] = ()
    set_aside: tuple[Path, ...] = ()  # copies of what a person made, which this run displaced
    identifiers: Row = field(default_factory=dict)  # only ever for the table

    def to_dict(self) -> dict[str, Any]:
        if isinstance(self.result, str):
            fields = {"format": RESULT_FORMAT, "status": "error", "error": self.result}
        else:
            fields = {**self.result.to_dict(), "outputs": [str(path) for path in self.outputs]}
        if self.set_aside:
            fields["set_aside"] = [str(path) for path in self.set_aside]
        return {"source": self.source, **fields}


class Found(str):
    """A path that was found in a folder, not named by the user."""

    __slots__ = ()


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
                films = sorted(name for name in names if not NOT_FILMS.search(name))
                found += [Found(os.path.join(folder, name)) for name in films]
            if len(found) == before:
                found.append(Outcome(path, "The folder holds no film."))
    return found


def sparing_sources(films: Sequence[str | Outcome], out: Path) -> Iterator[str | Outcome]:
    """The films, with an error in the place of each whose output would replace another."""
    real_out = os.path.realpath(out)
    sources = {os.path.realpath(film) for film in films if isinstance(film, str)}
    for film in films:
        if isinstance(film, str):
            paths = output_paths(Path(real_out), stem_of(film)).values()
            if any(os.path.exists(path) and os.path.realpath(path) in sources for path in paths):
                film = Outcome(
                    film, "An output would replace one of the sources; choose another --out."
                )
        yield film


@dataclass(frozen=True)
class Batch:
    analyzer: Analyzer
    keywords: dict[str, Any] = field(default_factory=dict)  # of `Analyzer.analyze`
    out: Path | None = None
    outputs: Sequence[str] = ()  # keys of `OUTPUTS`
    resume: bool = False
    identifiers: bool = False
    start: str = ""  # the folder that relative paths start in, if it is not this process's

    def run(self, films: Iterable[str | Outcome], workers: int) -> Generator[Outcome]:
        """Outcomes in the order of `films`. Only a few films are in memory at once."""
        pending: deque[Future[Outcome | None]] = deque()
        pool = ThreadPoolExecutor(workers)
        try:
            for film in films:
                pending.append(pool.submit(self.outcome, film))
                if len(pending) > 4 * workers and (outcome := pending.popleft().result()):
                    yield outcome
            yield from filter(None, (future.result() for future in pending))
        finally:
            pool.shutdown(cancel_futures=True)

    def outcome(self, source: str | Outcome) -> Outcome | None:
        """All the work for one film. None for an output of vldet's that lay in a folder."""
        if isinstance(source, Outcome):
            return source
        try:
            return self._measure(source)
        except InputError as error:
            message = str(error)
        except MemoryError:
            message = "There is not enough memory for this film; try fewer --threads."
        except (BackendError, OSError):  # every other film would meet the same
            raise
        except Exception as error:  # its text is left out, as it could quote a header
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
            message = f"This film met a bug in vldet: {type(error).__name__} in {where}."
        return failure(source, message, self.out, self.start)

    def _measure(
        self,
        source: str,
    ) -> Outcome | None:
        path = os.path.join(self.start, source)
        files = FilmFiles(self.out, source, self.start) if self.out else None
        kinds = (*self.outputs, RECORD)
        written = tuple(files.as_given(files.paths[kind]) for kind in kinds) if files else ()
        stamp = self._stamp(path) if files else ""
        stored = files.finished(stamp, kinds) if files and self.resume else None
        if stored and not self.identifiers:
            return Outcome(source, stored, written)

        film = read_film(path, **self.keywords, threads=self.analyzer.threads)
        if film.own_output and isinstance(source, Found):
            return None
        result = stored or (files and files.correction(film)) or self.analyzer.analyze(film)
        outcome = Outcome(source, result, written)
        if files and not stored:
            contents = {kind: OUTPUTS[kind](result, film, files) for kind in self.outputs}
            contents[RECORD] = json.dumps(outcome.to_dict()).encode()
            aside = files.store(result, contents, stamp)
            outcome = replace(outcome, set_aside=aside)
        if self.identifiers:
            outcome = replace(outcome, identifiers=identifier_cells(film.header))
        return outcome

    def _stamp(self, path: str) -> str:
        """Changes with the file, the model or the options, so that nothing stale is resumed."""
        state = os.stat(path) if os.path.exists(path) else None
        file = state and (state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino)
        return digest(repr((file, self.analyzer.info, __version__, self.keywords)).encode())


def failure(source: str, message: str, out: Path | None, start: str = "") -> Outcome:
    """An error's outcome. The film's old outputs go, or they could pass for this run's."""
    return Outcome(source, message, set_aside=FilmFiles(out, source, start).clear() if out else ())


def _dicom_bytes(dataset: "Dataset") -> bytes:
    from ..write.dicom import dicom_bytes

    return dicom_bytes(dataset)


def _draft(result: Result, film: Film, files: FilmFiles) -> bytes:
    from ..write.labelme import labelme_json

    return labelme_json(result, files.source, files.paths[DRAFT])


def _draft_picture(result: Result, film: Film, files: FilmFiles) -> bytes:
    """LabelMe opens no DICOM, and finds a draft only by the name of the picture beside it."""
    from ..write.plain import plain_png

    if film.pixels.shape != film.source_size:
        film = read_film(files.source, linear=film.linear, full_size=True)
    return plain_png(result.same_film(film))


OUTPUTS: dict[str, Callable[[Result, Film, FilmFiles], bytes]] = {
    "overlay.png": lambda result, film, _: result.overlay_png(film),
    "sr.dcm": lambda result, film, _: _dicom_bytes(result.structured_report(film)),
    "sc.dcm": lambda result, film, _: _dicom_bytes(result.secondary_capture(film)),
    DRAFT: _draft,
    DRAFT_PICTURE: _draft_picture,
}
