"""CSV and XLSX files as rows of text."""

import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..quiet import quietly

MOST_BYTES = 50_000_000
DELIMITERS = ",;\t|"
ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Line(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: tuple[str, ...]
    width: int  # with the empty cells at its end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    name: str | None  # None for CSV
    lines: list[Line]  # empty ones are left out
    delimiter: str = ""


def read_sheets(path: str | os.PathLike[str]) -> Iterator[Sheet]:
    """A workbook's visible sheets, or a text file as split by each delimiter that it may have."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"The table cannot be read: {error.strerror}.") from error
    if len(content) > MOST_BYTES:
        raise InputError(f"The table is larger than {MOST_BYTES // 10**6} MB.")
    if content.startswith(OLD_EXCEL):
        raise InputError("The table is an .xls file or has a password; save it as XLSX or CSV.")
    return _workbook(content) if content.startswith(ZIP) else _delimited(content)


def _workbook(content: bytes) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    sheets = []
    with quietly("The table is damaged, or is no XLSX workbook"):
        for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs state too few rows
                sheets.append(Sheet(sheet.title, _lines(sheet.iter_rows(values_only=True))))
    return iter(sheets)


def _delimited(content: bytes) -> Iterator[Sheet]:
    from charset_normalizer import from_bytes

    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"]).best()
    if decoded is None:
        raise InputError("The table's text encoding is not known; save it as CSV UTF-8 or XLSX.")
    text = str(decoded).lstrip("\ufeff")
    for delimiter in [each for each in DELIMITERS if each in text] or ",":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield Sheet(None, _lines(rows), delimiter)
        except csv.Error:
            raise InputError(
                f"The table has an unclosed quote above line {rows.line_num}."
            ) from None


def _lines(rows: Any) -> list[Line]:
    lines = []
    for number, row in enumerate(rows, 1):
        cells = [_text(value) for value in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            lines.append(Line(number, tuple(cells), len(row)))
    return lines


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value).replace("\u200b", "").strip()
    # The two ways to make a spreadsheet keep a number as text.
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")
