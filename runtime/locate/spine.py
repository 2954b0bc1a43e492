"""Pick the spine: the best chain of plausible neighbours among the candidates."""

from dataclasses import dataclass

import numpy as np

from ..backends.candidates import Candidates
from ..backends.model_info import ModelInfo
from ..geometry import (
    VERTEBRA_COUNT,
    Array,
    across,
    centres,
    cross,
    down,
    length,
    tilt_deg,
    wrap_deg,
)

GAP_COST = 1.5  # of skipping one level
LEVEL_COST = 0.25  # for each level between a candidate's own guess and its place in the chain
MOST_LEVEL_MISFIT = 2.0  # so that a wrong guess never outweighs a vertebra that is plainly there


@dataclass(frozen=True)
class Spine:
    """Vertebrae from top to bottom."""

    vertebrae: Candidates
    places: Array  # (N,) rising integers, 0 for T1 to 16 for L5; a gap skips one
    merit: float  # what the chain maximises
    candidates: Candidates  # all that it was chosen from


def pick_spine(candidates: Candidates, pixel_aspect: float, info: ModelInfo) -> Spine:
    """Viterbi search over (level, candidate). `pixel_aspect` is a pixel's height over its width."""
    seen = candidates[candidates.scores > info.min_score]
    if not len(seen):
        return Spine(seen, np.zeros(0, int), 0.0, seen)
    step_cost, gap_cost = _link_costs(seen.landmarks * (1, pixel_aspect))
    reward = np.tile(np.log(seen.scores / info.min_score), (VERTEBRA_COUNT, 1))
    if info.predicts_levels:
        misfit = np.abs(seen.levels - np.arange(VERTEBRA_COUNT)[:, None])
        reward -= LEVEL_COST * np.minimum(misfit, MOST_LEVEL_MISFIT)

    # Rows 0 and 1 stand for the levels above T1. A predecessor is a flat index into the two rows
    # above, or -1 where a chain starts.
    count = len(seen)
    merit = np.full((VERTEBRA_COUNT + 2, count), -np.inf)
    predecessor = np.empty((VERTEBRA_COUNT, count), int)
    link_cost = np.concatenate([gap_cost, step_cost])
    for place in range(VERTEBRA_COUNT):
        arrivals = merit[place : place + 2].reshape(-1, 1) - link_cost
        best = arrivals.max(axis=0)
        predecessor[place] = np.where(best > 0, arrivals.argmax(axis=0), -1)
        merit[place + 2] = reward[place] + np.maximum(best, 0)

    place, index = divmod(int(merit[2:].argmax()), count)
    chain = [(place, index)]
    while (link := int(predecessor[place, index])) >= 0:
        place, index = place - 2 + link // count, link % count
        chain.append((place, index))
    places, indices = np.array(chain[::-1]).T
    return Spine(seen[indices], places, float(merit.max()), seen)


def _link_costs(landmarks: Array) -> tuple[Array, Array]:
    """(K, K) costs of j lying directly below i, and of j lying two levels below i."""
    sideways = across(landmarks)
    widths = np.maximum(length(sideways), 1e-6)
    heights = np.maximum(length(down(landmarks)), 1e-6)
    tilts = tilt_deg(sideways)
    middle = centres(landmarks)

    # Each pair's offset, in the frame of its mean direction.
    offset = middle - middle[:, None]
    axis = sideways / widths[:, None]
    axis = axis + axis[:, None]
    axis /= np.maximum(length(axis), 1e-6)[..., None]
    drop = cross(axis, offset) / ((heights + heights[:, None]) / 2)
    shift = np.abs((axis * offset).sum(axis=-1)) / ((widths + widths[:, None]) / 2)
    turn = np.abs(wrap_deg(tilts - tilts[:, None]))
    growth = np.abs(np.log(widths / widths[:, None]))

    def cost(levels: int) -> Array:
        # The free ranges hold about 98% of the neighbours in the AASCE training labels.
        pitch = drop / levels
        misfit = (
            _excess(1.05 - pitch, 0, 0.12)
            + _excess(pitch, 2.0, 0.3)
            + _excess(shift, 0.2 * levels, 0.15)
            + _excess(turn, 22 * levels, 12)
            + _excess(growth, 0.25, 0.15)
        )
        return np.where(pitch > 0.6, misfit, np.inf)

    return cost(1), cost(2) + GAP_COST


def _excess(values: Array, free_up_to: float, scale: float) -> Array:
    return np.asarray((np.maximum(values - free_up_to, 0) / scale) ** 2)
