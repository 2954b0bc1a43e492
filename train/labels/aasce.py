"""The AASCE 2019 layout, as published."""

import csv
import re
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat, savemat

from runtime.geometry import VERTEBRA_COUNT, Array
from train.errors import DataError
from train.films import list_films
from train.labels.findings import Findings
from train.labels.labelled import LabelledFilm

LAYOUT = (
    "AASCE's layout is DIR/data/<split>/<film> and DIR/labels/<split>/<film>.mat, "
    "whose `p2` holds 68 x 2 (x, y) pixels."
)
# These training cases are test films, cropped and labelled again.
LEAKED_PATIENTS = {f"aasce-{case}" for case in range(238, 245)}
SAME_PATIENT = {"141": "77", "153": "78", "coronal12": "48"}


def has_layout(root: Path) -> bool:
    return any(root.glob("labels/*/*.mat"))


def case_of(film: Path) -> str:
    """The patient that one of the challenge's own file names stands for; empty for other names."""
    match = re.match(r"sunhl-1th-\d+-\w+-\d{4}-((?:coronal)?\d+)", film.name)
    return "aasce-" + SAME_PATIENT.get(match[1], match[1]) if match else ""


def read_split(root: Path, split: str, findings: Findings | None = None) -> list[LabelledFilm]:
    """The labels alone: no film is opened. Bad ones go to `findings`, or else are raised."""
    found, films = findings or Findings(), []
    with found.about(root):
        for film in list_films(root / "data" / split):
            label = root / "labels" / split / f"{film.name}.mat"
            with found.about(label):
                films.append(LabelledFilm(film, label, _read_label(label), patient=case_of(film)))
    if findings is None:
        found.raise_faults(LAYOUT)
    return films


def _read_label(path: Path) -> Array:
    if not path.is_file():
        raise DataError("The label is missing.")
    try:
        points = np.asarray(loadmat(path)["p2"], dtype=np.float64)
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise DataError("It is not a MATLAB file with numbers in `p2`.") from error
    if points.shape != (4 * VERTEBRA_COUNT, 2):
        raise DataError(f"`p2` has shape {points.shape}.")
    if not np.isfinite(points).all() or points.max() <= 1.5:
        raise DataError("`p2` holds fractions or NaN, not pixels.")
    return points.reshape(VERTEBRA_COUNT, 4, 2)


def published_angles(root: Path, split: str) -> dict[str, Array]:
    """Each film's row of angles.csv, by name. A data set need not have the file."""
    angles, names = (root / "labels" / split / name for name in ("angles.csv", "filenames.csv"))
    if not angles.exists():
        return {}
    try:
        cells = [re.findall(r"[^;\s]+", " ".join(row)) for row in _csv_rows(angles)]
        rows = np.asarray_chkfinite([row for row in cells if row], dtype=float)
        films = [row[0].strip() for row in _csv_rows(names)]
        return dict(zip(films, rows.reshape(len(rows), 3), strict=True))
    except (OSError, ValueError) as error:
        raise DataError(
            f"{angles} must have three angles, with decimal points, for each line of {names}: "
            f"{error}"
        ) from error


def _csv_rows(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.reader(file) if "".join(row).strip()]


def write_labelled_film(root: Path, split: str, name: str, pixels: Array, landmarks: Array) -> None:
    for kind in ("data", "labels"):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
    cv2.imencode(Path(name).suffix, pixels)[1].tofile(root / "data" / split / name)
    savemat(root / "labels" / split / f"{name}.mat", {"p2": landmarks.reshape(-1, 2)})
