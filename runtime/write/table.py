"""A cohort as CSV: one row for each film."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..result import Result

CURVE_COLUMNS = ("upper_level", "lower_level", "apex_level", "region", "convex_side")
COLUMNS = (
    "source",
    "status",
    "reasons",
    "cobb_angle",
    *CURVE_COLUMNS,
    "vertebrae",
    "all_curves",
    "model",
    "error",
)


def table_row(source: str, outcome: Result | str) -> dict[str, Any]:
    """`outcome` is a result, or the message of an error."""
    row: dict[str, Any] = {"source": _as_text(source)}
    if isinstance(outcome, str):
        return {**row, "status": "error", "error": outcome}
    row.update(
        status=outcome.status,
        reasons=" ".join(outcome.reasons),
        vertebrae=len(outcome.landmarks),
        all_curves=" | ".join(f"{c.angle:.1f} deg {c.describe()}" for c in outcome.curves),
        model=outcome.model,
    )
    if major := outcome.major_curve:
        row["cobb_angle"] = round(major.angle, 2)
        row.update({name: getattr(major, name) for name in CURVE_COLUMNS})
    return row


def table_csv(rows: Iterable[dict[str, Any]]) -> bytes:
    """UTF-8 with the mark that Excel needs to read it as such."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def is_table(path: Path) -> bool:
    """Whether the file is one of these tables, and so may be replaced."""
    start = table_csv([])[:20]
    with path.open("rb") as file:
        return file.read(len(start)) in (start, b"")


def _as_text(source: str) -> str:
    """Put "./" before a path that a spreadsheet could take for a formula, a number or a date."""
    plain = Path(source).is_absolute() or re.fullmatch(r"\w.*\.[A-Za-z]+", source)
    return source if plain else f"./{source}"
