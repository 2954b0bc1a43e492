"""Gather what the shipped model learns from besides AASCE.

python -m train.extra_films --films DIR --teacher FILE --out DIR

AASCE's films are cropped, so they show no head, little neck and little pelvis. A teacher trained
on them labels whole films here, within the model-labelled spans of `spine_spans.csv`.
"""

import argparse
import csv
import shutil
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

import numpy as np

from runtime.backends.base import Backend
from runtime.geometry import VERTEBRA_COUNT, Array, centres, down, length
from runtime.locate.search import find_spine
from runtime.read.film import Film
from train.backend import TorchBackend
from train.checkpoint import Checkpoint
from train.films import list_films, open_film
from train.labels.aasce import write_labelled_film
from train.synthetic import random_film

DRAWN_FILMS = 8
HELD_BACK = Path(__file__).with_name("held_back.txt").read_text().split()
CROPPED_FOLDERS = ("normal", "other-site/image")  # the teacher finds their spans by itself
MARGINS = (0.01, 0.025, 0.04, 0.055)  # of the span; one view for each, and its mirror image
MOST_END_MISFIT = 0.055  # of the span


def is_held_back(path: Path) -> bool:
    """A third of each folder is kept from training, so that it can be scored."""
    return any(map(path.match, HELD_BACK))


def label(film: Film, top: float, bottom: float, teacher: Backend) -> Array | None:
    """The mean of the views that agree with the best one; None if none finds the whole span."""
    span = bottom - top
    views = []
    for margin in MARGINS:
        first, last = max(round(top - margin * span), 0), round(bottom + 1.5 * margin * span)
        for step in (1, -1):
            spine = find_spine(Film(film.pixels[first:last, ::step]), teacher)
            landmarks = spine.vertebrae.landmarks + (0, first)
            if step < 0:
                landmarks = landmarks[:, [1, 0, 3, 2]] * (-1, 1) + (film.width, 0)
            if len(landmarks) == VERTEBRA_COUNT:
                ends = landmarks[0, :2, 1].mean(), landmarks[-1, 2:, 1].mean()
                if np.abs(np.subtract(ends, (top, bottom))).max() < MOST_END_MISFIT * span:
                    views.append((spine.merit, landmarks))
    if not views:
        return None
    best = max(views, key=lambda view: view[0])[1]
    stack = np.stack([landmarks for _, landmarks in views])
    agrees = length(centres(stack) - centres(best)) < 0.3 * length(down(best))
    weights = (agrees / agrees.sum(axis=0))[..., None, None]
    return np.asarray((stack * weights).sum(axis=0))


def spans(films: Path, teacher: Backend) -> Iterator[tuple[Path, Film, float, float]]:
    """Each film to label, with the rows of the top of its T1 and the bottom of its L5."""
    with Path(__file__).with_name("spine_spans.csv").open() as file:
        for name, top, bottom in list(csv.reader(file))[1:]:
            film = open_film(films / name)
            rows = film.height / 100
            yield films / name, film, float(top) * rows, float(bottom) * rows
    for folder in CROPPED_FOLDERS:
        for path in filterfalse(is_held_back, list_films(films / folder)):
            film = open_film(path)
            landmarks = find_spine(film, teacher).vertebrae.landmarks
            if len(landmarks) == VERTEBRA_COUNT:
                yield path, film, landmarks[0, :2, 1].mean(), landmarks[-1, 2:, 1].mean()


def write_drawn_films(root: Path, split: str, seeds: range) -> None:
    for seed in seeds:
        write_labelled_film(root, split, f"drawn{seed}.png", *random_film(seed))


def main() -> None:
    parser = argparse.ArgumentParser("python -m train.extra_films", description=__doc__)
    parser.add_argument("--films", type=Path, required=True, help="the folders of real films")
    parser.add_argument("--teacher", type=Path, required=True, help="a checkpoint")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    teacher = TorchBackend(Checkpoint.load(options.teacher))
    for path, film, top, bottom in spans(options.films, teacher):
        name = "-".join(path.relative_to(options.films).parts)
        landmarks = label(film, top, bottom, teacher)
        print(name, "left out" if landmarks is None else "labelled")
        if landmarks is not None:
            write_labelled_film(options.out, "training", name, film.pixels, landmarks)
    write_drawn_films(options.out, "training", range(DRAWN_FILMS))

    (options.out / "negatives").mkdir(exist_ok=True)
    for path in filterfalse(is_held_back, list_films(options.films / "lateral")):
        shutil.copyfile(path, options.out / "negatives" / path.name)


if __name__ == "__main__":
    main()
