"""Where to look, which way is up, and which candidates are the spine."""

import numpy as np

from ..backends.base import Backend
from ..backends.model_info import ModelInfo
from ..measure.observation import Calibration, Observation
from ..read.film import Film
from .doubts import doubts
from .ends import trimmed
from .presentation import Sighting, is_a_spine, sight
from .search import find_spine

__all__ = ["find_spine", "locate", "observe"]

MOST_LEVEL_MISFIT = 1.0  # on average, between the network's guesses and the chain's places


def locate(film: Film, backend: Backend) -> Observation:
    if film.own_output:
        return Observation(reasons=("own_output",))
    if film.tagged_view:
        return Observation(reasons=(f"tagged_{film.tagged_view}",))
    return observe(sight(film, backend), backend.info)


def observe(sighting: Sighting, info: ModelInfo) -> Observation:
    """Hold what was seen against the model's thresholds."""
    spine, cut = trimmed(sighting.spine, sighting.film, info)
    if not is_a_spine(spine, info):
        return Observation(reasons=("no_spine",))
    vertebrae = spine.vertebrae
    misfit = np.abs(vertebrae.levels - spine.places).sum() / len(vertebrae)
    return Observation(
        landmarks=sighting.film.to_source(vertebrae.landmarks),
        places=tuple(spine.places.tolist()),
        tilt_errors_deg=tuple(vertebrae.tilt_errors_deg.tolist()),
        levels_agree=not info.predicts_levels or bool(misfit <= MOST_LEVEL_MISFIT),
        weak=tuple((vertebrae.scores < info.weak_score).nonzero()[0].tolist()),
        reasons=doubts(sighting, spine, info) + ("partial_spine",) * any(cut),
        quarter_turns=sighting.quarter_turns,
        inverted=sighting.inverted,
        calibration=Calibration.of(info),
    )
