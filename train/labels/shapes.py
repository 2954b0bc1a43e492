"""From named shapes, in any order and drawn from any corner, to a spine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runtime.geometry import LEVELS, OUTLINE_ORDER, VERTEBRA_COUNT, Array, centres, length
from runtime.measure.edit import UNMOVED_PX
from runtime.measure.levels import places_after_edit
from runtime.read.film import Film
from runtime.result import Result
from runtime.write.labelme import UNKNOWN_LEVEL
from train.errors import DataError
from train.labels.labelled import ALL_PLACES, LabelledFilm, to_physical

LEVEL = re.compile(r"(?<![a-z])(c|th?|l|s)[ _-]?0?(\d{1,2})(?!\d)", re.IGNORECASE)
FARTHEST_PX = 1e6


class Shape(NamedTuple):
    name: str
    corners: Array  # (4, 2) source pixels, in any order


class Point(NamedTuple):
    name: str
    group: object  # None where the tool has no groups, or the user made none
    position: Array


@dataclass(frozen=True)
class Drawing:
    """What one file says of one film."""

    film: Path
    file: Path
    shapes: list[Shape]
    size: tuple[int, int] | None = None  # the height and width of the picture that was drawn on
    draft: Result | None = None
    drafted: Array | None = None  # the landmarks that a model made

    @property
    def model_labelled(self) -> bool:
        """Renaming or deleting a vertebra leaves every corner the model's."""
        if self.drafted is None or not len(self.drafted):
            return False
        corners = np.concatenate([shape.corners for shape in self.shapes])
        apart = np.abs(corners[:, None] - self.drafted.reshape(-1, 2)).max(axis=2)
        return bool(apart.min(axis=1).max() <= UNMOVED_PX)


def as_points(numbers: Any) -> Array:
    points = np.array(numbers, np.float64).reshape(-1, 2)
    if not (np.abs(points) < FARTHEST_PX).all():
        raise DataError("A point is NaN, or far off any film.")
    return points


def level_in(name: str) -> str | None:
    """Such as "T5" for "Th05 top left"."""
    found = LEVEL.search(name)
    return f"{found[1][0].upper()}{int(found[2])}" if found else None


def shapes_of_points(points: Iterable[Point]) -> list[Shape]:
    """Points make a vertebra by their group, else by the level in their names, else by fours."""
    groups: dict[object, list[Point]] = defaultdict(list)
    for point in points:
        groups[point.group, level_in(point.name)].append(point)
    shapes = []
    for members in groups.values():
        if len(members) % 4:
            raise DataError(
                f"{len(members)} points go with the one named {members[0].name!r}; each vertebra "
                "needs its four corners."
            )
        for first in range(0, len(members), 4):
            corners = np.array([point.position for point in members[first : first + 4]])
            shapes.append(Shape(members[first].name, corners))
    return shapes


def spine_of(drawing: Drawing, film: Film) -> LabelledFilm:
    """The neck and the sacrum are left out, since the network finds T1 to L5."""
    if drawing.size not in (None, film.source_size):
        drawn, real = ("{1} x {0}".format(*size) for size in (drawing.size, film.source_size))  # type: ignore[misc]
        raise DataError(f"It was drawn on {drawn} pixels, and the film has {real}.")
    shapes = [shape for shape in drawing.shapes if (level_in(shape.name) or "T")[0] in "TL"]
    if not 2 <= len(shapes) <= VERTEBRA_COUNT:
        raise DataError(
            f"It has {len(shapes)} vertebrae; label 2 to {VERTEBRA_COUNT} of T1 to L5, and name "
            "any other as C7, S1 and so on."
        )
    corners = np.stack([shape.corners for shape in shapes])
    physical = to_physical(film, corners)
    across_film, down_film = np.ptp(centres(physical), axis=0)
    if across_film > 1.5 * down_film:
        raise DataError("Its spine runs across the film; turn the film upright, and label that.")
    from_top = np.argsort(centres(physical)[:, 1], kind="stable")
    order = from_top[:, None], _corner_order(physical[from_top])
    places, knows_levels = _places([shapes[index].name for index in from_top], physical[order])
    return LabelledFilm(
        drawing.film,
        drawing.file,
        corners[order],
        places,
        knows_levels,
        model_labelled=drawing.model_labelled,
        draft=drawing.draft,
    )


def _corner_order(quadrangles: Array) -> Array:
    """(N, 4) indices of the top-left, top-right, bottom-left and bottom-right corners.

    The top is the side that faces up the spine, so a vertebra may be tilted by over 45 degrees.
    """
    offsets = quadrangles - centres(quadrangles)[:, None]
    clockwise = np.argsort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)
    ring = np.take_along_axis(offsets, clockwise[..., None], axis=1)
    sides = np.roll(ring, -1, axis=1) - ring
    sides = sides - np.roll(sides, 2, axis=1)  # with the opposite side, which runs the other way
    downward = np.gradient(centres(quadrangles), axis=0)
    rightward = downward[:, ::-1] * (1, -1)
    top = ((sides * rightward[:, None]).sum(axis=2) / np.maximum(length(sides), 1e-9)).argmax(1)
    return np.take_along_axis(clockwise, (top[:, None] + OUTLINE_ORDER) % 4, axis=1)


def _places(names: Sequence[str], landmarks: Array) -> tuple[tuple[int, ...], bool]:
    """Each vertebra's place, and whether place 0 is T1. One name is enough to count from."""
    levels = [level_in(name) for name in names]
    is_whole = len(names) == VERTEBRA_COUNT
    spaced = ALL_PLACES if is_whole else places_after_edit(landmarks, {}, ())
    named = {index: LEVELS.index(level) for index, level in enumerate(levels) if level in LEVELS}
    # With a T13 or an L6, no name means what it does in other spines.
    is_atypical = any(level not in (None, *LEVELS) for level in levels)
    if is_atypical or not named:
        if spaced[-1] >= VERTEBRA_COUNT:
            raise DataError(f"Its vertebrae span {spaced[-1] + 1} levels; name them.")
        is_doubted = is_atypical or UNKNOWN_LEVEL in (name.lower() for name in names)
        return tuple(spaced), is_whole and not is_doubted

    places = []
    for index in range(len(names)):
        nearest = min(named, key=lambda other: abs(other - index))
        places.append(named[nearest] + spaced[index] - spaced[nearest])
    if places != sorted(set(places) & set(ALL_PLACES)):
        raise DataError(
            f"From the top, its vertebrae are {', '.join(level or '?' for level in levels)}; "
            "levels must run down from T1 to L5, each once."
        )
    return tuple(places), True
