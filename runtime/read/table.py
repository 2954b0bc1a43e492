"""A person's table with a row for each film: find its header, its film column and each row's film.

The films' own names find these, so the table's language and layout do not matter.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from ..errors import InputError
from .film_names import ENDING, FilmNames
from .sheets import Line, Sheet, read_sheets

FILM_HEADING = re.compile(r"film|file|image|img|path|x.?ray|radiogra|datei|bild|fichier|archivo")
NUMERIC = re.compile(r"[-+−]?[.,]?\d")  # how a number starts, whatever its unit


class Row(NamedTuple):
    line: Line
    name: str  # as the table has it
    film: str | None
    problem: str = ""  # why it has no film


@dataclass(frozen=True)
class Table:
    headings: tuple[str, ...]  # empty if there is no header
    film_column: int
    rows: list[Row]

    def title(self, column: int) -> str:
        heading = self.headings[column] if column < len(self.headings) else ""
        return heading or f"column {column + 1}"

    def column(self, title: str) -> int:
        """By its heading, or else by its number from 1."""
        return _column(self.headings, title)


def read_table(
    path: str | os.PathLike[str],
    films: Sequence[str],
    film_column: str | None = None,
    sheet: str | None = None,
) -> Table:
    """`films` are paths. `film_column` and `sheet` are needed only where several name films."""
    names = FilmNames(films)
    found, counts = _sheet_of_films(path, names, sheet, os.path.basename(films[0]) if films else "")
    lines, best = found.lines, max(counts, key=counts.__getitem__)
    header = _header(lines, best, names)
    headings = header.cells if header else ()
    if header:
        lines = [line for line in lines if line.number > header.number and line.cells != headings]
        if found.delimiter == ",":
            _check_decimal_commas(header, lines)
    if film_column is not None:
        best = _column(headings, film_column)
    else:
        rivals = [column for column, count in counts.items() if 2 * count > counts[best]]
        best = _film_column(Table(headings, best, []), lines, rivals, names)
    return Table(headings, best, _rows(lines, best, names))


def _sheet_of_films(
    path: str | os.PathLike[str], names: FilmNames, wanted: str | None, example: str
) -> tuple[Sheet, dict[int, int]]:
    """The sheet, and how many different films' names each column holds."""
    found: list[tuple[Sheet, dict[int, int]]] = []
    sheet_names, is_empty = [], True
    for sheet in read_sheets(path):
        sheet_names.append(sheet.name)
        is_empty &= not sheet.lines
        if wanted is None or sheet.name in (wanted, None):
            columns = defaultdict(set)
            for line in sheet.lines:
                for column, cell in enumerate(line.cells):
                    if cell and cell in names:
                        columns[column].add(cell)
            if columns:
                found.append((sheet, {column: len(cells) for column, cells in columns.items()}))
    if is_empty:
        raise InputError("The table is empty.")
    if wanted is not None and not {wanted, None} & set(sheet_names):
        raise InputError(f"The workbook has no sheet {wanted!r}, but {_listed(sheet_names)}.")
    if not found:
        raise InputError(
            f"No cell of the table is the name of a film, such as {example!r}. Each film needs a "
            "row, with commas, semicolons or tabs between the cells of a CSV file."
        )
    if len(found) > 1 and found[0][0].name is not None:
        several = _listed([sheet.name for sheet, _ in found])
        raise InputError(f"The sheets {several} all name films; choose one with --sheet.")

    def fit(candidate: tuple[Sheet, dict[int, int]]) -> tuple[int, int]:
        """The right delimiter sets the most names apart, and splits the most lines."""
        sheet, counts = candidate
        return max(counts.values()), sum(len(line.cells) > 1 for line in sheet.lines)

    return max(found, key=fit)


def _header(lines: list[Line], film_column: int, names: FilmNames) -> Line | None:
    """Of the lines above the first film, the last with the most words over the films' cells."""
    above = list(takewhile(lambda line: line.cell(film_column) not in names, lines))
    used = {column for line in lines[len(above) :] for column, c in enumerate(line.cells) if c}

    def words(line: Line) -> int:
        name = line.cell(film_column).casefold()
        if ENDING.search(name) or len(line.cells) < 2:
            return 0
        others = [line.cell(column) for column in used - {film_column}]
        is_heading = FILM_HEADING.search(name) and not re.search(r"\d", name)
        count = bool(is_heading) + sum(bool(cell and not NUMERIC.match(cell)) for cell in others)
        return count and count + bool(name)

    header = max(reversed(above), key=words, default=None)
    return header if header and words(header) else None


def _check_decimal_commas(header: Line, lines: list[Line]) -> None:
    """Between commas, one splits its number in two and shifts what follows."""
    for line in lines:
        if line.width > header.width and re.search(r"(^|,)\d+,\d", ",".join(line.cells)):
            raise InputError(
                f"Row {line.number} of the table has more cells than the header. If its numbers "
                "have decimal commas, separate the cells with semicolons."
            )


def _film_column(table: Table, lines: list[Line], rivals: list[int], names: FilmNames) -> int:
    """Where films are named by numbers, a count of rows or a column of angles matches too."""
    if len(rivals) == 1:
        return rivals[0]
    with_endings = [c for c in rivals if any(ENDING.search(line.cell(c)) for line in lines)]
    headed = [column for column in rivals if FILM_HEADING.search(table.title(column).casefold())]
    first, *others = with_endings or headed or rivals
    for other in others:
        for line in lines:
            if names.match(line.cell(first)).films != names.match(line.cell(other)).films:
                both = _listed([table.title(first), table.title(other)])
                raise InputError(f"Both {both} could name the films; choose with --film-column.")
    return first


def _rows(lines: list[Line], film_column: int, names: FilmNames) -> list[Row]:
    matches = [names.match(line.cell(film_column)) for line in lines]
    closest: dict[str, tuple[bool, int]] = {}
    for films, closeness in matches:
        if len(films) == 1:
            closest[films[0]] = max(closeness, closest.get(films[0], closeness))
    rows = []
    for line, (films, closeness) in zip(lines, matches, strict=True):
        name = line.cell(film_column)
        if len(films) > 1:
            rows.append(Row(line, name, None, f"{len(films)} films have this name"))
        elif films and closeness == closest[films[0]]:
            rows.append(Row(line, name, films[0]))
        else:
            rows.append(Row(line, name, None, "no film has this name" if name else "names no film"))
    return rows


def _column(headings: Sequence[str], title: str) -> int:
    def plain(text: str) -> list[str]:
        return text.casefold().split()

    found = [column for column, heading in enumerate(headings) if plain(heading) == plain(title)]
    if len(found) == 1:
        return found[0]
    if not found and title.isdecimal() and int(title) > 0:
        return int(title) - 1
    raise InputError(
        f"The table has {len(found) or 'no'} columns headed {title!r}. Give a column's number from "
        f"1{f', or one of {_listed(headings)}' if headings else ''}."
    )


def _listed(texts: Sequence[str | None]) -> str:
    return ", ".join(map(repr, texts))
