"""A film with its vertebrae, whatever format they came in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runtime.geometry import VERTEBRA_COUNT, Array
from runtime.read import read_film
from runtime.read.film import Film
from runtime.result import Result
from train.labels.repair import PastRepair, repair

ALL_PLACES = tuple(range(VERTEBRA_COUNT))


@dataclass(frozen=True, eq=False)
class LabelledFilm:
    path: Path  # of the film
    label_path: Path
    landmarks: Array  # (N, 4, 2) float64 source pixels; AASCE's are in the file's order
    places: tuple[int, ...] = ALL_PLACES  # rising from top to bottom; a gap skips one
    knows_levels: bool = True  # place 0 is T1
    patient: str = ""
    model_labelled: bool = False  # no person has moved a corner
    draft: Result | None = None  # what the label was made from, which says how the film is read
    film_digest: str = ""  # of the file's bytes, once it has been checked

    @property
    def is_whole(self) -> bool:
        return self.knows_levels and self.places == ALL_PLACES

    def open(self) -> Film:
        return open_as_drafted(self.path, self.draft)


class SoundLabel(NamedTuple):
    """An open film and its repaired label."""

    labelled: LabelledFilm
    film: Film
    landmarks: Array  # from top to bottom, in source pixels
    trusted: Array  # (N,) vertebrae whose corners are fit to learn from


def open_as_drafted(path: Path, draft: Result | None) -> Film:
    """As the runtime reads it: by its header, and with what a result says had to be undone."""
    return draft.same_film(path) if draft else read_film(path)


def to_physical(film: Film, points: Array) -> Array:
    """Source pixels to upright coordinates whose unit is the same on both axes."""
    upright = film.upright()
    return upright.from_source(points) * (1, upright.pixel_aspect)


def from_physical(film: Film, points: Array) -> Array:
    upright = film.upright()
    return upright.to_source(points / (1, upright.pixel_aspect))


def sound_label(labelled: LabelledFilm, film: Film) -> SoundLabel:
    """Raises `PastRepair`."""
    landmarks, trusted = repair(to_physical(film, labelled.landmarks), labelled.places)
    return SoundLabel(labelled, film, from_physical(film, landmarks), trusted)


def sound_labels(films: Iterable[LabelledFilm]) -> Iterator[SoundLabel]:
    """Open one film at a time, passing over the labels that are past repair."""
    for labelled in films:
        try:
            yield sound_label(labelled, labelled.open())
        except PastRepair:
            continue
