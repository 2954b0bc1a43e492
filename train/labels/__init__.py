"""Read and check a folder of labels: LabelMe, COCO, vldet's corrected results, or AASCE."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from runtime.geometry import across, length
from runtime.measure.edit import NARROWEST_PX, UNMOVED_PX
from runtime.read.film import Film
from train.errors import DataError
from train.films import file_digest
from train.labels import aasce
from train.labels.coco import is_coco, read_coco
from train.labels.finder import FilmFinder
from train.labels.findings import Findings
from train.labels.labelled import LabelledFilm, open_as_drafted, sound_label
from train.labels.labelme import is_labelme, read_labelme
from train.labels.patients import stated_patient, with_patients
from train.labels.repair import PastRepair
from train.labels.results import is_result, read_result
from train.labels.shapes import Drawing, spine_of

MOST_OVERHANG = 0.1  # of the film's size


def read_labels(
    folder: Path, patients: Path | None = None, split: str = "training"
) -> list[LabelledFilm]:
    """Opens every film, and raises one `DataError` that lists each bad file with its cause.

    `patients` is a table of films and their patients, by default the folder's own patients.csv
    or patients.xlsx. Only AASCE's layout has a second `split`.
    """
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    findings = Findings()
    if is_aasce := aasce.has_layout(folder):
        films = list(_checked_aasce(folder, split, findings))
    elif split == "training":
        films = _one_label_a_film(list(_checked_drawings(folder, findings)), findings)
    else:
        raise DataError(f"{folder} has no {split} split. {aasce.LAYOUT}")
    tables = filter(Path.is_file, (folder / "patients.csv", folder / "patients.xlsx"))
    films = with_patients(films, patients or next(tables, None), findings)
    for remark in findings.remarks():
        print(remark)
    findings.raise_faults(aasce.LAYOUT if is_aasce else "")
    if not films:
        raise DataError(
            f"{folder} holds no label. Expected LabelMe files, an unpacked COCO export, corrected "
            f"vldet results, or AASCE's layout. {aasce.LAYOUT}"
        )
    return films


def _checked_aasce(folder: Path, split: str, findings: Findings) -> Iterator[LabelledFilm]:
    """A label past repair stays, as the challenge scores it. Training passes over it."""
    for labelled in _progress(aasce.read_split(folder, split, findings)):
        with findings.about(f"{labelled.label_path}, for {labelled.path.name}"):
            film = labelled.open()
            yield _checked(labelled, film)
            try:
                sound_label(labelled, film)
            except PastRepair as error:
                print(f"{labelled.label_path} is past repair, and does not train. {error}")


def _checked_drawings(folder: Path, findings: Findings) -> Iterator[LabelledFilm]:
    finder = FilmFinder(folder)
    drawings = []
    for file in finder.json_files:
        with findings.parsing(file, "its tool"):
            drawings += _read_json(file, finder, findings)
    for drawing in _progress(drawings):
        if not drawing.shapes:
            findings.remark("Films without a label, passed over", drawing.film.name)
        elif drawing.model_labelled and drawing.draft and drawing.draft.status != "ok":
            findings.remark("Untouched drafts that were not `ok`, passed over", drawing.file.name)
        else:
            with findings.about(f"{drawing.file}, for {drawing.film.name}"):
                film = open_as_drafted(drawing.film, drawing.draft)
                labelled = _checked(spine_of(drawing, film), film)
                sound_label(labelled, film)
                yield labelled


def _read_json(file: Path, finder: FilmFinder, findings: Findings) -> list[Drawing]:
    try:
        fields = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"It is not JSON in UTF-8: {error}.") from error
    fields = fields if isinstance(fields, dict) else {}
    if is_labelme(fields):
        return [read_labelme(file, fields, finder)]
    if is_coco(fields):
        return read_coco(file, fields, finder, findings)
    if is_result(fields):
        return [drawing] if (drawing := read_result(file, fields, finder)) else []
    findings.remark("JSON files in no known format, passed over", file.name)
    return []


def _checked(labelled: LabelledFilm, film: Film) -> LabelledFilm:
    """With the patient that the film states, and its digest."""
    if film.own_output:
        raise DataError("The film is one of vldet's own outputs; label its source.")
    if film.tagged_view:
        raise DataError(f"The film's header says that the view is {film.tagged_view}.")
    height, width = film.source_size
    if (np.abs(labelled.landmarks / (width, height) - 0.5) > 0.5 + MOST_OVERHANG).any():
        raise DataError(
            f"It reaches past the film's {width} x {height} pixels; it must hold x, then y, for "
            "the film at this size."
        )
    if np.median(length(across(labelled.landmarks))) < NARROWEST_PX:
        raise DataError("It holds fractions of the film's size, not pixels.")
    patient = stated_patient(labelled.path, film)
    return replace(labelled, patient=patient, film_digest=file_digest(labelled.path))


def _one_label_a_film(films: list[LabelledFilm], findings: Findings) -> list[LabelledFilm]:
    """A person's label replaces a model's. One COCO file may hold several people's."""
    by_film = defaultdict(list)
    for film in films:
        by_film[os.path.realpath(film.path)].append(film)
    kept = []
    for _, labels in sorted(by_film.items()):
        first, *others = [label for label in labels if not label.model_labelled] or labels[:1]
        kept.append(first)
        for other in others:
            if other.label_path == first.label_path:
                kept.append(other)
            elif other.places != first.places or not np.allclose(
                other.landmarks, first.landmarks, rtol=0, atol=UNMOVED_PX
            ):
                findings.faults.append(
                    f"{other.label_path}: {first.label_path} labels {first.path.name} differently."
                )
    return kept


def _progress[Item](items: list[Item]) -> Iterator[Item]:
    return iter(tqdm(items, "checking labels", leave=False, disable=None))
