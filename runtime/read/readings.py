"""A site's own Cobb angles, from a table with a column or a row for each reader."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from ..errors import InputError
from .table import NUMERIC, Row, Table, read_table

ANGLE = re.compile(r"\+?(?P<number>(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?) ?(deg(rees?|rés?)?|grad)?\.?")
DEGREE_SIGNS = str.maketrans("", "", "°º˚⁰")
MISSING = {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "n.a.", "nan", "null", "none"}
LARGEST_DEG = 180
MOST_FAULTS_SHOWN = 10

# Each is matched against the lower-case words of a heading.
READER = re.compile(r"\b(reader|rater|observer|obs|radiologist|surgeon|dr|untersucher|lecteur)s?\b")
OF_ANGLES = re.compile(r"cobb|ang[lu][elo]|winkel|°|\b(deg|degrees?|grad|reference|reading)\b")
OF_OTHER_THINGS = re.compile(
    r"#|\b(id|no|nr|number|index|row|unnamed|patient|case|age|years?|date|time|sex|risser|height"
    r"|weight|bmi|sd|std|diff\w*|error|vldet|notes?|comments?|remarks?|side|level|apex|alter|âge)\b"
)
OF_A_SUMMARY = re.compile(r"\b(mean|median|average|avg|consensus)\b")
OF_ONE_CURVE = re.compile(
    r"thora|lumb|kyph|lordo|sagit|\b(pt|mt|tl|major|minor|curve|pre|post|preop|postop|brace|bend\w*)\b"
)
FARTHEST_READERS_DEG = 10  # on average. Columns that differ by more measure different things.


class UnmatchedRow(NamedTuple):
    row: int
    name: str
    why: str


@dataclass(frozen=True)
class Readings:
    readers: tuple[str, ...]
    angles: dict[str, list[float]]  # for each film's path, by reader; NaN where one did not read it
    unmatched_rows: list[UnmatchedRow]
    unmatched_films: list[str]
    unused_columns: list[str]  # those of numbers


def read_readings(
    path: str | os.PathLike[str],
    films: Sequence[str],
    columns: Sequence[str] | None = None,
    film_column: str | None = None,
    sheet: str | None = None,
) -> Readings:
    """`columns` are those of the angles; by default they are told by their headings."""
    table = read_table(path, films, film_column, sheet)
    rows = [row for row in table.rows if row.film]
    reader_column = _reader_column(table, rows)
    others = [
        column
        for column in range(max((len(row.line.cells) for row in rows), default=0))
        if column not in (table.film_column, reader_column) and _cells(rows, column)
    ]
    chosen = list(dict.fromkeys(map(table.column, columns or ())))
    chosen = chosen or _angle_columns(table, rows, others)
    _check_angles(table, rows, chosen)

    def reader(row: Row, column: int) -> tuple[str, int]:
        return ("" if reader_column is None else row.line.cell(reader_column)), column

    unmatched = [UnmatchedRow(r.line.number, r.name, r.problem) for r in table.rows if not r.film]
    readers = list(dict.fromkeys(reader(row, column) for row in rows for column in chosen))
    places = {each: place for place, each in enumerate(readers)}
    angles: dict[str, list[float]] = {}
    for row in rows:
        assert row.film
        read = {places[reader(row, c)]: _angle(row.line.cell(c)) for c in chosen}
        given = {place: angle for place, angle in read.items() if angle is not None and angle >= 0}
        if why := _enter(angles, row, given, len(readers)):
            unmatched.append(UnmatchedRow(row.line.number, row.name, why))
    if not angles:
        raise InputError("No row of the table has both a film and an angle.")
    titles = [
        name if name and len(chosen) == 1 else f"{name} {table.title(column)}".strip()
        for name, column in readers
    ]
    unused = [table.title(c) for c in others if c not in chosen and _is_numeric(rows, c)]
    left_over = [film for film in films if film not in angles]
    return Readings(tuple(titles), angles, sorted(unmatched), left_over, unused)


def _enter(angles: dict[str, list[float]], row: Row, given: dict[int, float], readers: int) -> str:
    """Returns why the row adds nothing, if it does not."""
    if not given or row.film is None:
        return "has no angle"
    known = angles.setdefault(row.film, [math.nan] * readers)
    if all(known[place] == angle for place, angle in given.items()):
        return "repeats an earlier row"
    for place, angle in given.items():
        if not math.isnan(known[place]) and known[place] != angle:
            raise InputError(
                f"Row {row.line.number} of the table gives {row.name!r} a second, different angle. "
                "Keep one row for each film, or add a column headed 'reader'."
            )
        known[place] = angle
    return ""


def _angle(cell: str) -> float | None:
    """NaN for a cell that says that there is none; None for what is no angle."""
    plain = unicodedata.normalize("NFKC", cell.translate(DEGREE_SIGNS)).casefold().strip()
    if plain in MISSING:
        return math.nan
    found = ANGLE.fullmatch(plain)
    angle = float(found["number"].replace(",", ".")) if found else math.inf
    return angle if angle <= LARGEST_DEG else None


def _cells(rows: list[Row], column: int) -> list[str]:
    cells = (row.line.cell(column) for row in rows)
    return [cell for cell in cells if cell.casefold() not in MISSING]


def _is_numeric(rows: list[Row], column: int) -> bool:
    cells = _cells(rows, column)
    return 2 * sum(bool(NUMERIC.match(cell)) for cell in cells) >= len(cells) > 0


def _words(table: Table, column: int) -> str:
    """Of its heading, if it has one."""
    heading = "".join(table.headings[column : column + 1])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
    return " ".join(re.findall(r"[^\W\d_]+|[°#]", spaced))


def _reader_column(table: Table, rows: list[Row]) -> int | None:
    """The one that says whose reading each row is, in a table with several rows for a film."""
    if len({row.film for row in rows}) == len(rows):
        return None
    for column, heading in enumerate(table.headings):
        if READER.fullmatch(re.sub(r"[ _]?(id|name|no)$", "", heading.casefold())):
            return column
    return None


def _angle_columns(table: Table, rows: list[Row], others: list[int]) -> list[int]:
    def headed(pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        return [column for column in columns if pattern.search(_words(table, column))]

    possible = [column for column in others if column not in headed(OF_OTHER_THINGS, others)]
    numeric = [column for column in possible if _is_numeric(rows, column)]
    of_readers = headed(READER, numeric)
    named = sorted({*of_readers, *headed(OF_ANGLES, numeric)})
    # A column of angles that cannot be read must be refused, not replaced by some other numbers.
    found = named or headed(OF_ANGLES, possible) or ([] if headed(OF_ANGLES, others) else numeric)
    found = [column for column in found if column not in headed(OF_A_SUMMARY, found)] or found
    if not found:
        raise InputError("No column of the table is known to hold angles; name it with --columns.")
    is_plain = (
        all(table.headings[column : column + 1] for column in found)
        and not headed(OF_ONE_CURVE, found)
        and (found == of_readers or _agree(rows, found))
    )
    if len(found) > 1 and not is_plain:
        raise InputError(
            f"The columns {', '.join(repr(table.title(column)) for column in found)} may not all "
            "be readings of the largest Cobb angle; name those that are with --columns."
        )
    return found


def _agree(rows: list[Row], columns: list[int]) -> bool:
    angles = [[_angle(row.line.cell(column)) for row in rows] for column in columns]
    for first, second in combinations(angles, 2):
        pairs = zip(first, second, strict=True)
        gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None and a + b >= 0]
        if gaps and fmean(gaps) > FARTHEST_READERS_DEG:
            return False
    return True


def _check_angles(table: Table, rows: list[Row], columns: list[int]) -> None:
    faults = [
        f"row {row.line.number}, {table.title(column)!r}: {row.line.cell(column)[:40]!r}"
        for row in rows
        for column in columns
        if _angle(row.line.cell(column)) is None
    ]
    if faults:
        more = f"; and {len(faults) - MOST_FAULTS_SHOWN} more" * (len(faults) > MOST_FAULTS_SHOWN)
        raise InputError(
            f"These cells of the table are not one angle of 0 to {LARGEST_DEG} degrees, so correct "
            f"or empty them: {'; '.join(faults[:MOST_FAULTS_SHOWN])}{more}."
        )
