"""The `--csv` file. A run updates its own films' cells, and leaves every other row and column."""

import codecs
import csv
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import IO

from filelock import FileLock

from ..errors import InputError
from ..files import check_writable, remove_partials, write_atomically
from ..write.table import COLUMNS, IDENTIFIERS, Row, is_result_column, path_cell

# A relative `source` says nothing once runs start in different folders. This column is filled
# where `source` does not lead from the table's folder to the film.
PLACE = "path_from_table"
TYPED = "typed_cobb_angle"  # takes a number that a person typed over vldet's
MARKS_OF_A_TABLE = {"source", "status", "reasons", "cobb_angle", "model"}
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


class TableFile:
    """Rows wait in a temporary file, so that memory does not grow with them."""

    def __init__(self, path: Path):
        """Fails now, before any film is measured, if the table could not be saved later."""
        self.path = Path(os.path.realpath(path))
        check_writable(self.path.parent)
        if self.path.exists() and not (self.path.is_file() and os.access(self.path, os.W_OK)):
            raise InputError(f"{self.path} is read-only, or is no file.")
        for _ in self._old_lines():
            pass
        self._waiting = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
        self._offsets: dict[str, int] = {}  # by the film's place
        self._columns = dict.fromkeys((*COLUMNS, PLACE))
        self._found_a_file = False

    def add(self, source: str, row: Row) -> None:
        place = _resolved(source)
        self._found_a_file = self._found_a_file or os.path.lexists(place)
        if place != _resolved(self.path.parent / source):
            row = {**row, PLACE: path_cell(os.path.relpath(place, self.path.parent))}
        self._columns |= dict.fromkeys(row)
        self._offsets[path_cell(place)] = self._waiting.tell()
        cells = {name: cell for name, cell in row.items() if cell is not None}
        self._waiting.write(json.dumps(cells).encode() + b"\n")

    def save(self) -> None:
        with closing(self._waiting):
            if self.path.exists() and not self._found_a_file:  # such as a mistyped folder
                return
            lock = self.path.with_name(f".{self.path.name[:50]}.lock")
            with FileLock(lock), tempfile.TemporaryFile(dir=self.path.parent) as merged:
                try:
                    _write_csv(merged, self._merged_lines())
                    write_atomically(self.path, merged)
                    remove_partials(self.path.parent)
                finally:
                    lock.unlink()  # while it is held: whoever waits on it then makes a new one

    def _merged_lines(self) -> Iterator[list[str]]:
        """The table as it is now, which another run or a person may have saved meanwhile."""
        lines = self._old_lines()
        header = next(lines, [])
        # One pass to find each film's rows. A row's cells may reach beyond its header.
        width, typed, used = len(header), False, set()
        for line in lines:
            width = max(width, len(line))
            old = dict(zip(header, line, strict=False))
            if place := self._match(old):
                used.add(place)
                typed = typed or _is_typed_over(old)
        wanted = [*self._columns, *[TYPED] * typed]
        header += [""] * (width - len(header)) + [name for name in wanted if name not in header]
        yield header

        index = {name: header.index(name) for name in header}
        replaced = [name for name in index if is_result_column(name) or name == PLACE]
        lines = self._old_lines()
        next(lines, None)
        for line in lines:
            line += [""] * (len(header) - len(line))
            old = {name: line[n] for name, n in index.items()}
            if place := self._match(old):
                new = self._row(place)
                cells = dict.fromkeys(replaced, "")
                # The file may now be another patient's film.
                if (
                    new.get("all_curves", "") != old["all_curves"]
                    or IDENTIFIERS.keys() <= self._columns.keys()
                ):
                    cells |= dict.fromkeys(IDENTIFIERS.keys() & index.keys(), "")
                if typed and _is_typed_over(old):
                    cells[TYPED] = old["cobb_angle"]
                for name, cell in (cells | new).items():
                    line[index[name]] = cell
            yield line
        for place in self._offsets:
            if place not in used:
                new = self._row(place)
                yield [
                    new.get(name, "") if index[name] == n else "" for n, name in enumerate(header)
                ]

    def _match(self, old: dict[str, str]) -> str | None:
        """The place of this run's film that an old row is about."""
        source = old.get("source")
        if not source or "\0" in source + old.get(PLACE, ""):
            return None
        place = _resolved(self.path.parent / (old.get(PLACE) or source))
        if place not in self._offsets and not os.path.lexists(place):
            place = _resolved(source)  # the table was moved, or is older than the column
        return place if place in self._offsets else None

    def _row(self, place: str) -> dict[str, str]:
        self._waiting.seek(self._offsets[place])
        return {name: str(cell) for name, cell in json.loads(self._waiting.readline()).items()}

    def _old_lines(self) -> Iterator[list[str]]:
        if not self.path.exists():
            return
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                start = file.buffer.peek(4096)[:4096]  # type: ignore[attr-defined]
                lines = csv.reader(file, strict=True)
                if (header := next(lines, None)) is None:
                    return
                if not MARKS_OF_A_TABLE.issubset(header):
                    raise csv.Error
                yield header
                yield from lines
        except (UnicodeDecodeError, csv.Error) as error:
            if all(mark.encode() in start.replace(b"\0", b"") for mark in MARKS_OF_A_TABLE):
                raise InputError(
                    f"{self.path} is no longer sound UTF-8 with commas between its cells; save it "
                    "so, or name another file."
                ) from error
            raise InputError(f"{self.path} is not a table from vldet.") from error


def _resolved(path: str | Path) -> str:
    """One spelling for each file. Two links to one film stay two films."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _is_typed_over(old: dict[str, str]) -> bool:
    """Whether `cobb_angle` is not the largest of `all_curves`, as vldet left it."""
    angles = re.findall(r"([0-9]+\.[0-9]) deg", old.get("all_curves", ""))
    if not (cell := old.get("cobb_angle")):
        return False
    return not (
        angles and NUMBER.fullmatch(cell) and abs(float(cell) - max(map(float, angles))) < 0.06
    )


def _write_csv(file: IO[bytes], lines: Iterable[list[str]]) -> None:
    """UTF-8 with the mark that Excel needs to read it as such. All but numbers are quoted."""
    file.write(codecs.BOM_UTF8)
    text = codecs.getwriter("utf-8")(file, "backslashreplace")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([Decimal(c) if NUMBER.fullmatch(c) else c for c in line] for line in lines)
