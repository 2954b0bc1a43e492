"""A film as a row of a cohort's table."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..measure.curves import Curve
from ..measure.measurement import Measurement
from ..quiet import quietly

if TYPE_CHECKING:
    from pydicom import Dataset

Cell = str | int | float | None
Row = dict[str, Cell]

CURVE_NAMES = ("upper_level", "lower_level", "apex_level", "region", "convex_side")
CURVE_NUMBERS = ("upper", "lower", "apex", "apex_translation_mm", "apex_wedge_deg")
CURVE_COLUMNS = ("angle", "low", "high", *CURVE_NUMBERS, *CURVE_NAMES)
ALIGNMENT_COLUMNS = ("t1_tilt_deg", "l4_tilt_deg", "t1_offset_mm")
USUAL_CURVES = 4  # a table gains columns for more when a film has them
# Programs may count on the places of the first thirteen, which are those of vldet 0.1.
COLUMNS = (
    *("source", "status", "reasons", "cobb_angle", *CURVE_NAMES),
    *("vertebrae", "all_curves", "model", "error"),
    *("cobb_low", "cobb_high", "edited", "posture", "undone", *ALIGNMENT_COLUMNS),
    *(f"curve{n + 1}_{name}" for n in range(USUAL_CURVES) for name in CURVE_COLUMNS),
)
# The prefix keeps them apart from a `patient_id` that a user has added.
IDENTIFIERS = {
    "dicom_patient_id": "PatientID",
    "dicom_patient_name": "PatientName",
    "dicom_birth_date": "PatientBirthDate",
    "dicom_sex": "PatientSex",
    "dicom_study_date": "StudyDate",
    "dicom_accession_number": "AccessionNumber",
}
_CURVE_COLUMN = re.compile(rf"curve[0-9]+_({'|'.join(CURVE_COLUMNS)})")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*[0-9]"
_SURVIVES_A_SPREADSHEET = re.compile(rf"(?is)(?!{_MONTH})[^\W\d].*|[1-9][0-9]{{0,14}}|")


def table_row(source: str, outcome: Measurement | str) -> Row:
    """`outcome` is a result, or the message of an error. Empty cells may be left out."""
    row: Row = {"source": path_cell(source)}
    if isinstance(outcome, str):
        return {**row, "status": "error", "error": outcome}
    turns, inverted = outcome.undone
    row.update(
        status=outcome.status,
        reasons=" ".join(outcome.reasons),
        vertebrae=len(outcome.landmarks),
        all_curves=" | ".join(f"{c.angle:.1f} deg {c.describe()}" for c in outcome.curves),
        model=text_cell(outcome.model),
        edited=int(outcome.edited),
        posture=outcome.posture,
        undone=" ".join([f"turned_{90 * turns}"] * bool(turns) + ["inverted"] * inverted),
    )
    row |= {name: getattr(outcome.alignment, name) for name in ALIGNMENT_COLUMNS}
    if major := outcome.major_curve:
        cells = _curve_cells(major)
        row |= {f"cobb_{name}": cells[name] for name in ("angle", "low", "high")}
        row |= {name: cells[name] for name in CURVE_NAMES}
    for number, curve in enumerate(outcome.curves, 1):
        row |= {f"curve{number}_{name}": cell for name, cell in _curve_cells(curve).items()}
    return {name: round(cell, 2) if isinstance(cell, float) else cell for name, cell in row.items()}


def identifier_cells(header: "Dataset | None") -> Row:
    """Decodes the header's names, so call it after a report has copied their bytes."""
    if header is None:
        return dict.fromkeys(IDENTIFIERS)
    with quietly("The patient's identifiers are damaged"):
        return {name: text_cell(str(header.get(tag) or "")) for name, tag in IDENTIFIERS.items()}


def is_result_column(name: str) -> bool:
    return name in COLUMNS or bool(_CURVE_COLUMN.fullmatch(name))


def path_cell(path: str) -> str:
    """Put "./" before a path that a spreadsheet could take for a formula, a number or a date."""
    plain = Path(path).is_absolute() or re.fullmatch(r"\w.*\.[A-Za-z]+", path)
    # A name that is not UTF-8 is spelled as the file will hold it.
    return (path if plain else f"./{path}").encode(errors="backslashreplace").decode()


def text_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run or change, such as 007."""
    return text if _SURVIVES_A_SPREADSHEET.fullmatch(text) else f"'{text}"


def _curve_cells(curve: Curve) -> Row:
    low, high = curve.interval
    others = {name: getattr(curve, name) for name in (*CURVE_NUMBERS, *CURVE_NAMES)}
    return {"angle": curve.angle, "low": low, "high": high, **others}
