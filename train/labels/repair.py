"""Repair a label by rule, or say why it is past repair."""

from collections.abc import Sequence

import numpy as np

from runtime.geometry import Array, centres, down, endplates, is_convex, length, tilt_deg
from train.errors import DataError

MOST_MISSHAPEN = 3


class PastRepair(DataError):
    """A label that would teach more wrong than right."""


def top_to_bottom(landmarks: Array) -> Array:
    return landmarks[np.argsort(centres(landmarks)[:, 1], kind="stable")]


def repair(landmarks: Array, places: Sequence[int]) -> tuple[Array, Array]:
    """Sorted, uncrossed landmarks and which vertebrae to trust, in upright physical geometry."""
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
    pitches = length(np.diff(centres(fixed), axis=0)) / np.diff(places)
    heights = length(down(fixed))
    if pitches.min() < 0.3 * np.median(pitches) or not pitches.min():
        raise PastRepair(f"Vertebra {pitches.argmin()}, from 0 at the top, is labelled twice.")
    if heights.max() > 2.5 * np.median(pitches):
        raise PastRepair(f"Vertebra {heights.argmax()}, from 0 at the top, spans several levels.")
    if (~trusted).sum() > min(MOST_MISSHAPEN, len(fixed) // 2):
        numbers = ", ".join(map(str, np.flatnonzero(~trusted)))
        raise PastRepair(f"Vertebrae {numbers}, from 0 at the top, are misshapen.")
    return fixed, trusted
