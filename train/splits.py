"""The options that name a data set, and the films on each side of its split."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from train.config import Recipe
from train.errors import DataError
from train.labels import read_labels
from train.labels.labelled import LabelledFilm
from train.labels.patients import split_by_patient, trainable


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Commands that are given the same three see the same validation films."""
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR",
        help="labels from LabelMe, COCO, corrected vldet results, or AASCE's layout")  # fmt: skip
    add("--patients", type=Path, metavar="TABLE",
        help="each film's patient (default: DIR/patients.csv, or the headers)")  # fmt: skip
    add("--validation-share", type=_share, default=Recipe.validation_share, metavar="SHARE",
        help="of the films that a person labelled (default: %(default)s)")  # fmt: skip


def _share(text: str) -> float:
    if not 0 < (share := float(text)) < 1:
        raise argparse.ArgumentTypeError("expected a number between 0 and 1")
    return share


def read_sides(
    options: argparse.Namespace, extra: Sequence[Path] = ()
) -> tuple[list[LabelledFilm], list[LabelledFilm]]:
    """Training and validation films. An `extra` folder only trains, once each time it is named."""
    tables = {**dict.fromkeys(extra), options.data: options.patients}
    films, faults = {}, []
    for folder in dict.fromkeys([options.data, *extra]):
        try:
            films[folder] = read_labels(folder, tables[folder])
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise DataError("\n".join(faults))
    training, validation = split_by_patient(films[options.data], options.validation_share)
    for folder in extra:
        training += trainable(films[folder], validation)
    return training, validation
