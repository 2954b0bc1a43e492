"""Where to look, which way is up, and which candidates are the spine."""

import numpy as np

from ..backends.base import Backend
from ..backends.model_info import ModelInfo
from ..geometry import across, length
from ..measure.observation import Calibration, Observation
from ..read.film import Film
from .search import find_spine
from .spine import Spine

FEWEST_VERTEBRAE = 5
NARROWEST_PX = 16  # the median vertebra's width
MOST_LEVEL_MISFIT = 1.0  # on average, between the network's guesses and the chain's places


def locate(film: Film, backend: Backend) -> Observation:
    if film.own_output:
        return Observation(reasons=("own_output",))
    if film.tagged_view:
        return Observation(reasons=(f"tagged_{film.tagged_view}",))
    upright = film.upright()
    return observe(find_spine(upright, backend), upright, backend.info)


def observe(spine: Spine, film: Film, info: ModelInfo) -> Observation:
    """What a spine that was found in the upright film shows."""
    vertebrae = spine.vertebrae
    if len(vertebrae) < FEWEST_VERTEBRAE or vertebrae.scores.mean() < info.spine_score:
        return Observation(reasons=("no_spine",))
    misfit = np.abs(vertebrae.levels - spine.places).mean()
    narrow = np.median(length(across(vertebrae.landmarks))) < NARROWEST_PX
    return Observation(
        landmarks=film.to_source(vertebrae.landmarks),
        places=tuple(spine.places.tolist()),
        tilt_errors_deg=tuple(vertebrae.tilt_errors_deg.tolist()),
        levels_agree=not info.predicts_levels or bool(misfit <= MOST_LEVEL_MISFIT),
        weak=tuple(np.flatnonzero(vertebrae.scores < info.weak_score).tolist()),
        reasons=("low_resolution",) if narrow else (),
        calibration=Calibration.of(info),
    )
