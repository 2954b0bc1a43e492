"""One film's files in `--out`. What vldet wrote may be replaced; what a person made is never lost.

A correction is saved over the film's JSON, and takes with it all that the JSON knew. So a hidden
state file remembers the film's digest, and the digest of each file that vldet wrote.
"""

import hashlib
import json
import os
import stat
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from ..files import PathLike, remove_partials, write_atomically
from ..read.film import Film
from ..result import Result

STATE_FORMAT = 1
RECORD, DRAFT, DRAFT_PICTURE = "json", "labelme.json", "labelme.png"
DRAFT_KINDS = (DRAFT_PICTURE, DRAFT)
# In the order of writing. The record goes last: it is the proof that the rest is there.
KINDS = ("overlay.png", "sr.dcm", "sc.dcm", *DRAFT_KINDS, RECORD)
DRAFTS_FOLDER, KEPT_FOLDER = "labelme", "kept"


def stem_of(source: PathLike) -> str:
    """The digest keeps equal names apart, and is the same in every run."""
    # The name is cut to leave room for the rest within a file system's 255 bytes.
    name = Path(source).stem[:50].lstrip(".")
    return f"{name}-{digest(os.fsencode(os.path.realpath(source)))[:12]}"


def output_paths(out: Path, stem: str) -> dict[str, Path]:
    folders = dict.fromkeys(DRAFT_KINDS, DRAFTS_FOLDER)
    return {kind: out / folders.get(kind, "") / f"{stem}.{kind}" for kind in KINDS}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def tidy(out: Path) -> None:
    """Remove the half-written files of runs that were killed."""
    for folder in (out, out / DRAFTS_FOLDER, *(out / KEPT_FOLDER).glob("*/")):
        if folder.is_dir():
            remove_partials(folder)


@dataclass(frozen=True)
class State:
    source: str
    film: str | None  # the digest of the film's file
    stamp: str | None = None  # of the run, once all its files are in place
    result: str | None = None  # the digest of the result that the files show
    record: str | None = None  # the digest of the JSON, be it vldet's or a correction
    files: dict[str, str] = field(default_factory=dict)  # digests of what vldet wrote, by kind
    outdated: list[str] = field(default_factory=list)  # digests of files now being replaced
    format: int = STATE_FORMAT


class FilmFiles:
    """Each step leaves files from which a later run can go on, so a run may be killed anywhere."""

    def __init__(self, out: Path, source: str, start: str = ""):
        """Relative paths start in `start`, which is the working folder by default."""
        self._given_out = out
        self.out, self.source = Path(start, out).absolute(), Path(start, source).absolute()
        stem = stem_of(self.source)
        self.paths = output_paths(self.out, stem)
        self._state_path = self.out / f".{stem}.state"
        try:
            self._state: State | None = State(**json.loads(self._state_path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            self._state = None
        self._film_digest: str | None = None
        self._correction: str | None = None  # the digest of the record, if it is one that holds

    def as_given(self, path: Path) -> Path:
        """A path in the output folder, spelled as the user spelled that."""
        return self._given_out / path.relative_to(self.out)

    def finished(self, stamp: str, kinds: Collection[str]) -> Result | None:
        """The stored result, if the same film and settings left these files."""
        state = self._state
        if not state or state.stamp != stamp or not all(self.paths[k].is_file() for k in kinds):
            return None
        record = self._read(RECORD)
        return _load(record) if record and digest(record) == state.record else None

    def correction(self, film: Film) -> Result | None:
        """What a person saved over the record, if it is of this very film."""
        record = self._read(RECORD)
        if not record or self._is_own(RECORD, record) or self._film_changed(RECORD):
            return None
        result = _load(record)
        if not result or not result.edited:
            return None
        image = result.image
        other_instance = image.instance_digest not in (None, film.instance_digest)
        if other_instance or (image.height, image.width) != film.source_size:
            return None
        self._correction = digest(record)
        return result

    def store(self, result: Result, contents: dict[str, bytes], stamp: str) -> tuple[Path, ...]:
        """Write the files, and remove those of another result. Returns what was set aside."""
        shown = digest(f"{self._film()} {result.to_json()}".encode())
        state = State(str(self.source), self._film(), stamp, shown, self._correction)
        if self._correction:
            contents = {kind: content for kind, content in contents.items() if kind != RECORD}
        else:
            state = replace(state, record=digest(contents[RECORD]))
        return self._change_to(state, contents)

    def clear(self) -> tuple[Path, ...]:
        """For a film that now fails: no old file may pass for its result."""
        record = self._read(RECORD)
        if record and not self._is_own(RECORD, record) and not self._film_changed(RECORD):
            self._correction = digest(record)  # the film may be out of reach only for now
        film = self._film() or (self._state.film if self._state else None)
        aside = self._change_to(State(str(self.source), film), {})
        if not any(path.exists() for path in self.paths.values()):
            self._state_path.unlink(missing_ok=True)
        return aside

    def _change_to(self, state: State, contents: dict[str, bytes]) -> tuple[Path, ...]:
        old = {kind: content for kind in KINDS if (content := self._read(kind)) is not None}
        own = {kind: digest(old[kind]) for kind in old if self._is_own(kind, old[kind])}
        staying = {kind for kind in old if old[kind] == contents.get(kind)}
        own |= {kind: digest(old[kind]) for kind in staying}
        if RECORD in old and digest(old[RECORD]) == self._correction:
            staying.add(RECORD)
        if DRAFT in old and DRAFT not in own and not self._film_changed(DRAFT):
            staying |= old.keys() & DRAFT_KINDS
        if self._state and state.result and state.result == self._state.result:
            # What an earlier run was asked for, and this one is not, still shows this result.
            outdated = self._state.outdated
            staying |= {k for k in old.keys() - {RECORD, *contents} if own.get(k) not in outdated}

        going = [kind for kind in old if kind not in staying]
        coming = {kind: digest(contents[kind]) for kind in contents.keys() - staying}
        aside = tuple(self._set_aside(kind, old) for kind in going if kind not in own)
        state = replace(state, files={kind: own[kind] for kind in staying & own.keys()} | coming)
        if going:
            self._save(replace(state, stamp=None, outdated=[digest(old[kind]) for kind in going]))
        elif coming or staying:
            self._save(state)
        for kind in KINDS:
            if kind in coming:
                write_atomically(self.paths[kind], contents[kind])
            elif kind in going:
                self.paths[kind].unlink(missing_ok=True)
        if going:
            self._save(state)
        return aside

    def _set_aside(self, kind: str, old: dict[str, bytes]) -> Path:
        """Copy it. The folder is named by the content, so a second try makes no second copy."""
        folder = self.out / KEPT_FOLDER / digest(old[kind])[:12]
        for part in old.keys() & (DRAFT_KINDS if kind == DRAFT else {kind}):
            path = self.paths[part]
            write_atomically(folder / path.name, old[part], stat.S_IMODE(path.stat().st_mode))
        return self.as_given(folder / self.paths[kind].name)

    def _is_own(self, kind: str, content: bytes) -> bool:
        if self._state:
            return digest(content) in (self._state.files.get(kind), *self._state.outdated)
        # vldet 0.1 kept no state, and a user may have copied only the visible files.
        if kind != RECORD:
            return kind != DRAFT
        try:
            fields = json.loads(content)
            return "outputs" in fields and not fields["edited"]
        except (ValueError, KeyError, TypeError):
            return False

    def _film_changed(self, kind: str) -> bool:
        """Since a person made this file. A film that cannot be read has not changed."""
        if self._film() is None:
            return False
        if self._state and self._state.film:
            return self._state.film != self._film()
        film = self.source.stat()  # a copy can keep its old mtime, but not its ctime
        return max(film.st_mtime_ns, film.st_ctime_ns) > self.paths[kind].stat().st_mtime_ns

    def _film(self) -> str | None:
        if self._film_digest is None and os.path.isfile(self.source):
            try:
                with self.source.open("rb") as file:
                    self._film_digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            except OSError:
                return None
        return self._film_digest

    def _read(self, kind: str) -> bytes | None:
        return self.paths[kind].read_bytes() if self.paths[kind].is_file() else None

    def _save(self, state: State) -> None:
        if state != self._state:
            write_atomically(self._state_path, json.dumps(asdict(state), sort_keys=True).encode())
            self._state = state


def _load(record: bytes) -> Result | None:
    try:
        return Result.from_json(record)
    except InputError:
        return None
