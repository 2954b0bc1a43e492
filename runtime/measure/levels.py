"""The vertebrae's names and places, and which are the same vertebrae after an edit."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..geometry import LEVELS, Array, centres, down, length

# A person may move the names by up to two levels either way.
NAMES = ("C6", "C7", *LEVELS, "S1", "S2")
T1 = NAMES.index("T1")
NEAR_HEIGHTS = 0.6  # a vertebra that moved by less of its height is surely the same one
GAP_PITCH = 1.6  # of the pitch nearby; a vertebra that far from the next has lost its neighbour


def names_from(top_level: str, places: Sequence[int]) -> tuple[str, ...] | None:
    """None if they would run off the end of `NAMES`."""
    shift = NAMES.index(top_level) - places[0]
    if places[-1] + shift >= len(NAMES):
        return None
    return tuple(NAMES[place + shift] for place in places)


def same_vertebrae(old: Array, new: Array) -> dict[int, int]:
    """The index in `old` of each vertebra of `new` that is in both, in physical geometry."""
    if not len(old):
        return {}
    offsets = centres(new)[:, None] - centres(old)  # [new, old]
    distances, heights = length(offsets), np.maximum(length(down(old)), 1e-6)
    anchors = [(-1, -1)]
    for index, nearest in enumerate(distances.argmin(axis=1).tolist()):
        is_near = distances[index, nearest] <= NEAR_HEIGHTS * heights[nearest]
        if is_near and distances[:, nearest].argmin() == index and nearest > anchors[-1][1]:
            anchors.append((index, nearest))
    pairs = dict(anchors[1:])

    # Where as many went as came between two that stayed, they were dragged, however far sideways.
    # One that moved along the spine by its own height is another vertebra.
    along = np.abs((offsets * down(old)).sum(axis=-1)) / heights
    for (above, was_above), (below, was_below) in pairwise([*anchors, (len(new), len(old))]):
        if below - above == was_below - was_above:
            for index, origin in enumerate(range(was_above + 1, was_below), start=above + 1):
                if len(anchors) == 1 or along[index, origin] < heights[origin]:
                    pairs[index] = origin
    return dict(sorted(pairs.items()))


def relative_pitches(landmarks: Array) -> Array:
    """(N - 1,) the distance from each vertebra to the next, over that which is usual nearby."""
    pitches = np.maximum(length(np.diff(centres(landmarks), axis=0)), 1e-6)
    # The lower median, so that a gap beside a gap still stands out.
    usual = [
        np.quantile(pitches[max(index - 2, 0) : index + 3], 0.5, method="lower")
        for index in range(len(pitches))
    ]
    return np.asarray(pitches / usual)


def places_after_edit(landmarks: Array, origins: dict[int, int], old: Sequence[int]) -> list[int]:
    """Neighbours that the network found keep their step; distance decides for the rest."""
    places = [0]
    for index, pitch in enumerate(relative_pitches(landmarks).tolist()):
        above, below = origins.get(index), origins.get(index + 1)
        if above is not None and below == above + 1:
            step = old[above + 1] - old[above]
        else:
            step = round(pitch) if pitch >= GAP_PITCH else 1
        places.append(places[-1] + step)
    first = min(origins, default=None)
    shift = 0 if first is None else old[origins[first]] - places[first]
    return [place + shift for place in places]
