"""What a sighting shows that should send the film to a person."""

import statistics
from dataclasses import replace

from ..backends.model_info import ModelInfo
from ..geometry import Array, across, centres, length
from ..read.film import Film
from .presentation import Sighting, is_a_spine
from .spine import Spine, pick_spine

NARROWEST_PX = 16  # the median vertebra's width
# The distance between neighbours over their width: 0.52 to 1.1 in 99% of AASCE's training labels.
FLATTEST, TALLEST = 0.5, 1.3
FEWEST_IN_SECOND_SPINE = 9  # more than a neck has
APART = 1.2  # vertebra widths, between another spine's centres and this one's
NOISY_SCORE, STITCHED_SCORE = 0.2, 0.5  # clean validation films stay under 0.05 in both


def doubts(sighting: Sighting, spine: Spine, info: ModelInfo) -> tuple[str, ...]:
    """Reason codes. `spine` is the sighting's, as it will be measured."""
    film, traits = sighting.film, spine.traits
    landmarks = spine.vertebrae.landmarks * (1, film.pixel_aspect)
    middle, widths = centres(landmarks), length(across(landmarks))
    width = statistics.median(widths.tolist())  # NumPy's takes twenty times as long
    pitch = statistics.median((length(middle[1:] - middle[:-1]) / widths[1:]).tolist())
    distorted = not FLATTEST < pitch < TALLEST  # squashed ribs can pass for a second spine
    found = {
        "implant": traits.implant > info.implant_score,
        "several_spines": not distorted
        and any(_shows_another(look, middle, width, film, info) for look in sighting.first_looks),
        "contradicts_header": (sighting.inverted and film.polarity_stated)
        or (sighting.quarter_turns and film.orientation_stated),
        "distorted": distorted,
        "noisy": traits.noisy > NOISY_SCORE,
        "stitched": traits.stitched > STITCHED_SCORE,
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
