"""Spines that are labelled only in part."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from runtime.backends import candidates as trait
from runtime.geometry import VERTEBRA_COUNT, Array, centres, length

STEP_FROM = 3  # the vertebrae at an end whose mean pitch carries the spine on


@dataclass(frozen=True)
class Coverage:
    """Which of a spine's 17 vertebrae are labelled. The rest are guesses that only steer views."""

    labelled: Array = field(default_factory=lambda: np.ones(VERTEBRA_COUNT, bool))
    knows_levels: bool = True

    @property
    def is_whole(self) -> bool:
        return self.knows_levels and bool(self.labelled.all())

    def known_cells(self, middle: Array, extent: Array) -> Array:
        """(H, W): the cells whose nearest vertebra is labelled, and which hold no other.

        `middle` has the 17 centres in cells, and `extent` is (W, H).
        """
        if self.is_whole:
            return np.ones(extent[::-1], bool)
        labelled = self.labelled
        if not self.knows_levels:  # the spine may go on past either end
            middle = np.concatenate([middle, 2 * middle[[0, -1]] - middle[[1, -2]]])
            labelled = np.append(labelled, (False, False))
        x, y = ((np.arange(extent[axis])[:, None] + 0.5 - middle[:, axis]) ** 2 for axis in (0, 1))
        return np.asarray(labelled[(y[:, None] + x).argmin(axis=2)])

    def forget_guessed_traits(self, traits: Array) -> None:
        """In place. The hardships take every vertebra at its word."""
        for cut, end in ((trait.CUT_TOP, 0), (trait.CUT_BOTTOM, -1)):
            if not (self.knows_levels and self.labelled[end]):
                traits[cut] = np.nan
        if traits[trait.STITCHED] == 1 and not self.labelled[[1, -2]].all():
            traits[trait.STITCHED] = np.nan  # the seam may miss the film


WHOLE = Coverage()


def complete(
    landmarks: Array, places: Sequence[int], knows_levels: bool, film_height: float
) -> tuple[Array, Coverage]:
    """All 17 vertebrae: gaps are bridged, and each end goes straight on.

    Without levels, the missing ones go where the film has room for them.
    """
    slots = np.array(places)
    if not knows_levels:
        rows = centres(landmarks)[:, 1]
        pitch = (rows[-1] - rows[0]) / (slots[-1] - slots[0])
        spare = VERTEBRA_COUNT - 1 - slots[-1]
        surplus_above = (rows[0] - (film_height - rows[-1])) / pitch
        slots += round(np.clip((spare + surplus_above) / 2, 0, spare))

    every = np.arange(VERTEBRA_COUNT)
    columns = landmarks.reshape(len(slots), -1).T
    whole = np.stack([np.interp(every, slots, column) for column in columns], axis=1)
    whole = whole.reshape(-1, 4, 2)
    pitches = length(np.diff(centres(landmarks), axis=0)) / np.diff(slots)
    whole[..., 1] -= np.maximum(slots[0] - every, 0)[:, None] * pitches[:STEP_FROM].mean()
    whole[..., 1] += np.maximum(every - slots[-1], 0)[:, None] * pitches[-STEP_FROM:].mean()
    return whole, Coverage(np.isin(every, slots), knows_levels)
