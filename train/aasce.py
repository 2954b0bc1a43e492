"""Read the AASCE layout as published, repair its labels by rule, and split it by patient."""

import csv
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat, savemat

from runtime.geometry import (
    VERTEBRA_COUNT,
    Array,
    centres,
    down,
    endplates,
    is_convex,
    length,
    tilt_deg,
)
from train.errors import DataError

LAYOUT = (
    "Expected DIR/data/<split>/<film> and DIR/labels/<split>/<film>.mat, "
    "whose `p2` holds 68 x 2 (x, y) pixels."
)
FILM_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".dcm"}
# These training cases are test films, cropped and labelled again.
LEAKED_PATIENTS = {f"aasce-{case}" for case in range(238, 245)}
SAME_PATIENT = {"141": "77", "153": "78", "coronal12": "48"}


@dataclass(frozen=True)
class LabelledFilm:
    path: Path
    landmarks: Array  # (17, 4, 2) float64 pixels, in the file's order

    @property
    def patient(self) -> str:
        """The AASCE case or, for other names, what stands before the first space or underscore."""
        if match := re.match(r"sunhl-1th-\d+-\w+-\d{4}-((?:coronal)?\d+)", self.path.name):
            return "aasce-" + SAME_PATIENT.get(match[1], match[1])
        return re.split(r"[ _]", self.path.stem)[0]

    @property
    def is_leaked(self) -> bool:
        return self.patient in LEAKED_PATIENTS


def list_films(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    films = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in FILM_SUFFIXES and not path.name.startswith(".")
    )
    if not films:
        raise DataError(f"{folder} holds no film ({', '.join(sorted(FILM_SUFFIXES))}).")
    return films


def read_split(root: Path, split: str) -> list[LabelledFilm]:
    try:
        return [
            LabelledFilm(film, _read_label(root / "labels" / split / f"{film.name}.mat"))
            for film in list_films(root / "data" / split)
        ]
    except DataError as error:
        raise DataError(f"{error} {LAYOUT}") from error


def _read_label(path: Path) -> Array:
    if not path.is_file():
        raise DataError(f"The label {path} is missing.")
    try:
        points = np.asarray(loadmat(path)["p2"], dtype=np.float64)
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise DataError(f"{path} is not a MATLAB file with numbers in `p2`.") from error
    if points.shape != (4 * VERTEBRA_COUNT, 2):
        raise DataError(f"`p2` in {path} has shape {points.shape}.")
    if not np.isfinite(points).all() or points.max() <= 1.5:
        raise DataError(f"`p2` in {path} holds fractions or NaN, not pixels.")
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


def top_to_bottom(landmarks: Array) -> Array:
    return landmarks[np.argsort(centres(landmarks)[:, 1], kind="stable")]


def repair(landmarks: Array) -> tuple[Array, Array] | None:
    """Sorted, uncrossed landmarks and which vertebrae to trust; None for a label past repair."""
    plates = top_to_bottom(landmarks).reshape(-1, 2, 2, 2)  # vertebra, endplate, side, xy
    plates = np.where((plates[:, :, :1, :1] > plates[:, :, 1:, :1]), plates[:, :, ::-1], plates)
    plates = np.where((plates[:, :1, :, 1:] > plates[:, 1:, :, 1:]), plates[:, ::-1], plates)
    fixed = plates.reshape(-1, 4, 2)

    tilts, widths = tilt_deg(endplates(fixed)), length(endplates(fixed))
    trusted = (
        is_convex(fixed)
        & (np.abs(tilts[:, 0] - tilts[:, 1]) < 25)
        & (widths.min(axis=1) > 0.6 * widths.max(axis=1))
    )
    pitches = length(np.diff(centres(fixed), axis=0))
    labelled_twice = pitches.min() < 0.3 * np.median(pitches)
    spans_several = length(down(fixed)).max() > 2.5 * np.median(pitches)
    return None if labelled_twice or spans_several or (~trusted).sum() > 3 else (fixed, trusted)


def split_by_patient(
    films: list[LabelledFilm], validation_share: float
) -> tuple[list[LabelledFilm], list[LabelledFilm]]:
    """Training and validation films, less the leaked cases. No seed moves the split."""
    films = [film for film in films if not film.is_leaked]
    patients = [film.patient for film in films]
    queue = sorted(set(patients), key=lambda patient: hashlib.sha256(patient.encode()).digest())
    if len(queue) < 2:
        raise DataError(
            "Validation needs films of two patients or more. A film's patient is the part of its "
            "name before the first space or underscore."
        )
    held: set[str] = set()
    for patient in queue[:-1]:
        held.add(patient)
        if sum(name in held for name in patients) >= validation_share * len(films):
            break
    return (
        [film for film in films if film.patient not in held],
        [film for film in films if film.patient in held],
    )
