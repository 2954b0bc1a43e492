"""What a sighting shows that should send the film to a person."""

import statistics
from dataclasses import replace

import numpy as np

from ..backends.model_info import ModelInfo
from ..geometry import VERTEBRA_COUNT, Array, across, centres, down, length
from ..read.film import Film
from .presentation import Sighting, is_a_spine
from .spine import Spine, pick_spine

NARROWEST_PX = 16  # the median vertebra's width
# The distance between neighbours over their width: 0.52 to 1.1 in 99% of AASCE's training labels.
FLATTEST, TALLEST = 0.5, 1.3
MOST_OVERHANG = 0.15  # of a vertebra's height; less is within the corners' own error
FEWEST_IN_SECOND_SPINE = 9  # more than a neck has
APART = 1.2  # vertebra widths, between another spine's centres and this one's
LIKELY = 0.5


def within_film(spine: Spine, film: Film) -> Spine:
    """Without the vertebrae that the film's edge cuts. One that only grazes it is moved inside,
    whole, which keeps its tilt."""
    landmarks = spine.vertebrae.landmarks
    size = film.width, film.height
    if not len(landmarks) or (landmarks.min() >= 0 and (landmarks <= size).all()):
        return spine
    inward = np.maximum(-landmarks.min(axis=1), 0) - np.maximum(landmarks.max(axis=1) - size, 0)
    whole = length(inward) <= MOST_OVERHANG * length(down(landmarks))
    moved = replace(spine.vertebrae, landmarks=np.clip(landmarks + inward[:, None], 0, size))
    return replace(spine, vertebrae=moved[whole], places=spine.places[whole])


def is_cut(spine: Spine, info: ModelInfo) -> tuple[bool, bool]:
    """Whether T1, and whether L5, seems to lie off the film."""
    return (
        spine.traits.cut_top > info.cut_top_score,
        spine.traits.cut_bottom > info.cut_bottom_score,
    )


def without_surplus(spine: Spine, info: ModelInfo) -> Spine:
    """Seventeen vertebrae with one end cut off have borrowed C7 or S1 at the other end."""
    cut_top, cut_bottom = is_cut(spine, info)
    if len(spine.places) < VERTEBRA_COUNT or cut_top == cut_bottom:
        return spine
    kept = np.arange(VERTEBRA_COUNT - 1) + cut_bottom
    places = spine.places[kept] + cut_top - cut_bottom
    return replace(spine, vertebrae=spine.vertebrae[kept], places=places)


def doubts(sighting: Sighting, spine: Spine, info: ModelInfo) -> tuple[str, ...]:
    """Reason codes. `spine` is the sighting's, as it will be measured."""
    film, traits = sighting.film, spine.traits
    landmarks = spine.vertebrae.landmarks * (1, film.pixel_aspect)
    middle, widths = centres(landmarks), length(across(landmarks))
    width = statistics.median(widths.tolist())  # NumPy's takes twenty times as long
    pitch = statistics.median((length(middle[1:] - middle[:-1]) / widths[1:]).tolist())
    found = {
        "implant": traits.implant > info.implant_score,
        "several_spines": any(
            _shows_another(look, middle, width, film, info) for look in sighting.first_looks
        ),
        "contradicts_header": (sighting.inverted and film.polarity_stated)
        or (sighting.quarter_turns and film.orientation_stated),
        "distorted": not FLATTEST < pitch < TALLEST,
        "noisy": traits.noisy > LIKELY,
        "stitched": traits.stitched > LIKELY,
        "partial_spine": any(is_cut(spine, info)),
        "low_resolution": width / max(film.pixel_aspect, 1) < NARROWEST_PX,
    }
    return tuple(code for code, applies in found.items() if applies)


def _shows_another(look: Spine, middle: Array, width: float, film: Film, info: ModelInfo) -> bool:
    """Whether a first look holds a second spine, away from the one with these centres."""
    seen = look.candidates
    if len(seen) < FEWEST_IN_SECOND_SPINE:
        return False
    distances = length((centres(seen.landmarks) * (1, film.pixel_aspect))[:, None] - middle)
    elsewhere = distances.min(axis=1) > APART * width
    if elsewhere.sum() < FEWEST_IN_SECOND_SPINE:
        return False
    other = pick_spine(seen[elsewhere], film.pixel_aspect, info)
    # A first look is from afar, so its peaks are lower.
    return is_a_spine(
        other, replace(info, spine_score=info.spine_score * 0.7), FEWEST_IN_SECOND_SPINE
    )
