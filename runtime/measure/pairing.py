"""Which vertebra of one visit is which of another. Level names can be one off, so shape decides."""

from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..geometry import Array, across, centres, down, length
from .curves import vertebra_tilts
from .levels import NAMES, T1
from .measurement import Measurement

FEWEST_PAIRED = 5  # vertebrae, unless a spine has fewer
MOST_UNPAIRED = 3  # of the shorter spine's vertebrae
# A misfit is the mean logarithm of four scatters. Each is taken to be at least this.
LEAST_SCATTERS = (0.3, 0.005, 0.005, 0.005)  # degrees of tilt; shares of width, height and pitch
SHIFT_COST, COSTLIEST_SHIFT = 0.05, 3  # for each level away from the network's own count
# Among 175 pairs of one patient's validation films, no mirror image fitted better by more than
# 0.07, and about 2% had a misfit above `MOST_MISFIT`, as did most pairs of different patients.
MIRROR_MARGIN, MOST_MISFIT = 0.15, -1.35


class Pairing(NamedTuple):
    earlier: Array  # indices of the vertebrae that both visits show
    later: Array
    mirrored: bool  # one film is shown from the front and the other from behind
    misfit: float


class _Shape(NamedTuple):
    places: Array
    tilts: Array
    sizes: Array  # (N, 2) logarithms of width and height
    centres: Array

    @classmethod
    def of(cls, result: Measurement) -> "_Shape":
        points = result.image.physical(result.landmarks)
        places = [NAMES.index(name) - T1 for name in result.levels or ()] or result.places
        sizes = np.log(length(np.stack([across(points), down(points)], axis=1)) + 1e-6)
        return cls(np.array(places), vertebra_tilts(points)[0], sizes, centres(points))


def pair_vertebrae(earlier: Measurement, later: Measurement) -> tuple[Pairing, list[str]]:
    """The best pairing, and the codes of any doubts about it."""
    first, second = _Shape.of(earlier), _Shape.of(later)
    named = all(visit.choices and visit.choices.top_level for visit in (earlier, later))
    direct, mirrored = (_best_pairing(first, second, flip, named) for flip in (False, True))
    doubts = []
    if earlier.image.patient_left and later.image.patient_left:
        same_way = earlier.image.patient_left == later.image.patient_left
        best, other = (direct, mirrored) if same_way else (mirrored, direct)
    elif mirrored.misfit < direct.misfit - MIRROR_MARGIN:
        best, other = mirrored, direct
        doubts.append("mirrored")
    else:
        best, other = direct, mirrored
    if best.misfit > min(MOST_MISFIT, other.misfit + MIRROR_MARGIN):
        doubts.append("different_shape")
    return best, doubts


def _best_pairing(first: _Shape, second: _Shape, mirrored: bool, named: bool) -> Pairing:
    """`named` means that a person named the levels of both, which then stand."""
    shorter = min(len(first.places), len(second.places))
    fewest = min(FEWEST_PAIRED, shorter)
    if not named:
        fewest = max(fewest, shorter - MOST_UNPAIRED)
    options = []
    for shift in [0] if named else np.unique(second.places - first.places[:, None]).tolist():
        _, earlier, later = np.intersect1d(first.places + shift, second.places, return_indices=True)
        if len(earlier) >= fewest:
            misfit = _misfit(first, earlier, second, later, mirrored)
            misfit += SHIFT_COST * min(abs(shift), COSTLIEST_SHIFT)
            options.append(Pairing(earlier, later, mirrored, misfit))
    if not options:
        raise InputError("The two films have too few vertebrae in common to be compared.")
    return min(options, key=lambda option: option.misfit)


def _misfit(first: _Shape, earlier: Array, second: _Shape, later: Array, mirrored: bool) -> float:
    """Blind to magnification, to a leaning patient, and to curves that have all grown or shrunk."""
    before, after = first.tilts[earlier], second.tilts[later] * (-1 if mirrored else 1)
    change, course = after - before, after + before
    course -= course.mean()
    change -= course * (course @ change) / (course @ course + 1)
    pitches = [
        np.log(length(np.diff(points, axis=0)) + 1e-6)
        for points in (first.centres[earlier], second.centres[later])
    ]
    sizes = second.sizes[later] - first.sizes[earlier]
    scatters = (change.std(), *sizes.std(axis=0), (pitches[1] - pitches[0]).std())
    return float(np.log(np.add(scatters, LEAST_SCATTERS)).mean())
