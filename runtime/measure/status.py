"""Decide whether a spine can be trusted."""

import numpy as np

from ..backends.model_info import ModelInfo
from ..geometry import (
    VERTEBRA_COUNT,
    Array,
    across,
    endplates,
    is_convex,
    length,
    tilt_deg,
    wrap_deg,
)
from ..locate.spine import Spine
from .curves import Curve

REASONS = {
    "tagged_lateral": "The header says that this is a side view.",
    "no_spine": "No frontal spine was found.",
    "partial_spine": "Fewer than 17 vertebrae were found.",
    "gap": "A vertebra seems to be missing between two that were found.",
    "weak_vertebra": "Some vertebrae were only faintly seen.",
    "implausible_vertebra": "A vertebra's shape or tilt is implausible.",
    "uncertain_levels": "The vertebrae do not look like T1 to L5 in order.",
    "unstable_angle": "The tilt of the major curve's end vertebrae is uncertain.",
    "low_resolution": "The vertebrae span too few pixels for a dependable angle.",
    "entered_landmarks": "The model found no spine; the landmarks were supplied.",
}

FEWEST_VERTEBRAE = 5
NARROWEST_PX = 16  # the median vertebra's width
MOST_WEDGE_DEG = 25.0  # between a vertebra's two endplates
MOST_TURN_DEG = 40.0  # between neighbours
MOST_LEVEL_MISFIT = 1.0  # on average, between the network's guesses and the chain's places


def is_a_spine(spine: Spine, info: ModelInfo) -> bool:
    scores = spine.vertebrae.scores
    return len(scores) >= FEWEST_VERTEBRAE and bool(scores.mean() >= info.spine_score)


def shape_reasons(landmarks: Array) -> list[str]:
    """What landmarks in physical geometry show by themselves, whoever placed them."""
    plates = tilt_deg(endplates(landmarks))
    implausible = (
        not is_convex(landmarks).all()
        or np.abs(wrap_deg(plates[:, 0] - plates[:, 1])).max() > MOST_WEDGE_DEG
        or np.abs(wrap_deg(np.diff(tilt_deg(across(landmarks))))).max() > MOST_TURN_DEG
    )
    found = {"partial_spine": len(landmarks) < VERTEBRA_COUNT, "implausible_vertebra": implausible}
    return [code for code, applies in found.items() if applies]


def levels_agree(spine: Spine, info: ModelInfo) -> bool:
    misfit = np.abs(spine.vertebrae.levels - spine.places).mean()
    return not info.predicts_levels or bool(misfit <= MOST_LEVEL_MISFIT)


def detection_reasons(spine: Spine, major: Curve, info: ModelInfo) -> list[str]:
    """What the network's own outputs show."""
    vertebrae = spine.vertebrae
    angle_error = vertebrae.tilt_errors_deg[[major.upper, major.lower]].sum()
    found = {
        "gap": np.diff(spine.places).max() > 1,
        "weak_vertebra": vertebrae.scores.min() < info.weak_score,
        "uncertain_levels": not levels_agree(spine, info),
        "unstable_angle": angle_error > info.most_angle_error_deg,
        "low_resolution": np.median(length(across(vertebrae.landmarks))) < NARROWEST_PX,
    }
    return [code for code, applies in found.items() if applies]
