"""Whose film each is, and a split that keeps every patient on one side."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runtime.measure.frame import header_text
from runtime.read.film import Film
from runtime.read.table import read_table
from train.config import Recipe
from train.errors import DataError
from train.labels.aasce import LEAKED_PATIENTS, case_of
from train.labels.findings import Findings
from train.labels.labelled import LabelledFilm

PATIENT_HEADING = re.compile(r"patient|subject|person|\b(case|mrn|pid)", re.IGNORECASE)


def stated_patient(path: Path, film: Film) -> str:
    """By the header, or by one of AASCE's file names; empty where neither says."""
    return header_text(film, "PatientID") or header_text(film, "PatientName") or case_of(path)


def with_patients(
    films: Sequence[LabelledFilm], table: Path | None, findings: Findings
) -> list[LabelledFilm]:
    """The table overrides what was stated. Copies of one film are one patient's."""
    listed: dict[str, str] = {}
    if table and films:
        with findings.about(table):
            listed = _read_patients(table, sorted({str(film.path) for film in films}))
    named = [replace(film, patient=listed.get(str(film.path), film.patient)) for film in films]
    by_content = {film.film_digest: film.patient for film in named if film.patient}
    for film in named:
        if film.film_digest in by_content:
            continue
        if listed:
            findings.faults.append(f"{film.path}: Neither {table} nor a header names its patient.")
        elif not table:
            findings.remark(
                "Films that name no patient, each taken for another's (see --patients)",
                film.path.name,
            )
    return [
        replace(film, patient=by_content.get(film.film_digest, film.film_digest)) for film in named
    ]


def _read_patients(path: Path, films: Sequence[str]) -> dict[str, str]:
    table = read_table(path, films)
    rows = [row for row in table.rows if row.film]
    width = max((len(row.line.cells) for row in rows), default=0)
    others = [column for column in range(width) if column != table.film_column]
    headed = [column for column in others if PATIENT_HEADING.search(table.title(column))]
    exact = [column for column in headed if table.title(column).lower() == "patient"]
    columns = exact or headed or others
    if len(columns) != 1:
        raise DataError("It needs a column of films, and one column headed 'patient'.")
    patients: dict[str, str] = {}
    for row in rows:
        patient = row.line.cell(columns[0]).upper()  # as a header's text is
        if row.film and patient and patients.setdefault(row.film, patient) != patient:
            raise DataError(f"Row {row.line.number} gives {row.name!r} a second patient.")
    if not patients:
        raise DataError("No row has both a film and a patient.")
    return patients


def split_by_patient(
    films: Sequence[LabelledFilm], validation_share: float = Recipe.validation_share
) -> tuple[list[LabelledFilm], list[LabelledFilm]]:
    """Training and validation films. No seed moves the split, and only people's labels validate."""
    counts = Counter(film.patient for film in trainable(films) if not film.model_labelled)
    queue = sorted(counts, key=lambda patient: hashlib.sha256(patient.encode()).digest())
    if len(queue) < 2:
        raise DataError(
            f"Validation needs a person's labels on films of two patients or more, and there are "
            f"{counts.total()} on films of {len(queue)}. An untouched draft does not count. If "
            "anonymising gave every header one PatientID, name the patients with --patients."
        )
    held: set[str] = set()
    wanted = validation_share * counts.total()
    for patient in queue[:-1]:
        held.add(patient)
        wanted -= counts[patient]
        if wanted <= 0:
            break
    validation = [film for film in films if film.patient in held and not film.model_labelled]
    return trainable(films, validation), validation


def trainable(
    films: Sequence[LabelledFilm], validation: Sequence[LabelledFilm] = ()
) -> list[LabelledFilm]:
    """Less the validating patients' films, and the cases that repeat AASCE's test films."""
    barred = LEAKED_PATIENTS | {film.patient for film in validation}
    seen = {film.film_digest for film in validation} - {""}
    return [film for film in films if film.patient not in barred and film.film_digest not in seen]
