"""Pick the spine: the best chain of plausible neighbours among the candidates."""

from dataclasses import dataclass

import numpy as np

from ..backends.candidates import NO_TRAITS, Candidates, Traits
from ..backends.model_info import ModelInfo
from ..geometry import VERTEBRA_COUNT, Array, as_complex

GAP_COST = 1.5  # of skipping one level
LEVEL_COST = 0.25  # for each level between a candidate's own guess and its place in the chain
MOST_LEVEL_MISFIT = 2.0  # so that a wrong guess never outweighs a vertebra that is plainly there
PLACES = np.arange(VERTEBRA_COUNT)[:, None]
# A link's measures: how close, how far, its shift sideways, its turn in radians, its change of
# width. Each is free in a range that holds about 98% of the neighbours in AASCE's training labels.
SCALES = np.array([0.12, 0.3, 0.15, np.radians(12), 0.15])[:, None, None, None]
FREE_UP_TO = np.array([-1.05, 2.0, 0.2, np.radians(22), 0.25])[:, None, None, None]
# Across a gap, the distance counts by the level, and twice the shift and turn are free.
LEVELS_SPANNED = np.array([2, 1])[:, None, None]
GAINS = 1 / SCALES / LEVELS_SPANNED ** np.array([1, 1, 0, 0, 0])[:, None, None, None]
ALLOWANCES = FREE_UP_TO / SCALES * LEVELS_SPANNED ** np.array([0, 0, 1, 1, 0])[:, None, None, None]
LEAST_DROPS = 0.6 * LEVELS_SPANNED


@dataclass(frozen=True)
class Spine:
    """Vertebrae from top to bottom."""

    vertebrae: Candidates
    places: Array  # (N,) rising integers, 0 for T1 to 16 for L5; a gap skips one
    merit: float  # what the chain maximises
    candidates: Candidates  # all that it was chosen from
    traits: Traits = NO_TRAITS  # of the look that it was seen in


def pick_spine(
    candidates: Candidates, pixel_aspect: float, info: ModelInfo, traits: Traits = NO_TRAITS
) -> Spine:
    """Viterbi search over (level, candidate). `pixel_aspect` is a pixel's height over its width."""
    seen = candidates[candidates.scores > info.min_score]
    if not len(seen):
        return Spine(seen, np.zeros(0, int), 0.0, seen, traits)
    count = len(seen)
    link_cost = _link_costs(seen.landmarks, pixel_aspect)
    # Rows 0 and 1 stand for the levels above T1.
    merit = np.full((VERTEBRA_COUNT + 2, count), -np.inf)
    merit[2:] = np.log(seen.scores / info.min_score)
    if info.predicts_levels:
        merit[2:] -= LEVEL_COST * np.minimum(np.abs(seen.levels - PLACES), MOST_LEVEL_MISFIT)
    flat = merit.reshape(-1, 1)
    arrivals = np.empty((VERTEBRA_COUNT, 2 * count, count))  # from each of the two rows above
    for place, arrival in enumerate(arrivals):
        np.subtract(flat[place * count : (place + 2) * count], link_cost, arrival)
        merit[place + 2] += np.maximum.reduce(arrival, initial=0)

    place, index = divmod(int(merit[2:].argmax()), count)
    best = float(merit[place + 2, index])
    chain = [(place, index)]
    while arrivals[place, link := int(arrivals[place, :, index].argmax()), index] > 0:
        place, index = place - 2 + link // count, link % count
        chain.append((place, index))
    places, indices = np.array(chain[::-1]).T
    return Spine(seen[indices], places, best, seen, traits)


def _link_costs(landmarks: Array, pixel_aspect: float) -> Array:
    """(2 K, K) costs of j lying two levels below i, then of j lying directly below i.

    Points are complex numbers here, as NumPy's calls cost more than their arithmetic.
    """
    top_left, top_right, low_left, low_right = as_complex(landmarks * (1, pixel_aspect)).T
    top, low = top_left + top_right, low_left + low_right
    # Every length is doubled, which no ratio minds.
    middle, sideways = (top + low) / 2, top_right + low_right - top_left - low_left
    widths, heights = np.abs(sideways) + 2e-6, np.abs(low - top) + 2e-6
    direction = sideways / widths
    # Each pair's offset, in the frame of its mean direction.
    axis = direction + direction[:, None]
    closeness = np.abs(axis) / 2  # the cosine of half the turn
    offset = (middle - middle[:, None]) * axis.conj() / (closeness + 5e-7)
    drop = offset.imag / (heights + heights[:, None])
    shift = np.abs(offset.real) / (widths + widths[:, None])
    turn = 2 * np.arccos(np.minimum(closeness, 1))
    sizes = np.log(widths)
    growth = np.abs(sizes - sizes[:, None])
    excess = np.array([-drop, drop, shift, turn, growth])[:, None] * GAINS
    excess -= ALLOWANCES
    np.maximum(excess, 0, out=excess)
    excess *= excess
    cost = np.where(drop > LEAST_DROPS, np.add.reduce(excess), np.inf)
    cost[0] += GAP_COST
    return cost.reshape(-1, len(middle))
