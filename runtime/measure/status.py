"""Why a film is rejected, or needs a person's look."""

import numpy as np

from ..geometry import Array, is_convex

REJECTIONS = {
    "tagged_lateral": "The header says that this is a side view.",
    "tagged_oblique": "The header says that this is an oblique view.",
    "own_output": "This is one of vldet's own outputs, not a film.",
    "no_spine": "No frontal spine was found.",
}
# A result lists its reasons in this order.
REASONS = {
    **REJECTIONS,
    "entered_landmarks": "The model found no spine; the landmarks were supplied.",
    "implant": "A spinal implant, such as rods or screws, may hide the endplates.",
    "several_spines": "The picture holds more than one frontal spine; one was measured.",
    "contradicts_header": "The film's polarity or orientation is not what was stated.",
    "distorted": "The film seems squashed or stretched, which changes its angles.",
    "noisy": "The film is too noisy for a dependable angle.",
    "stitched": "The film's parts seem stitched together with an offset.",
    "partial_spine": "Part of the spine from T1 to L5 is cut off or was not found.",
    "implausible_vertebra": "A vertebra's shape or tilt is implausible.",
    "gap": "A vertebra seems to be missing between two that were found.",
    "weak_vertebra": "Some vertebrae were only faintly seen.",
    "uncertain_levels": "The vertebrae do not look like T1 to L5 in order.",
    "unstable_angle": "The tilt of the major curve's end vertebrae is uncertain.",
    "low_resolution": "The vertebrae span too few pixels for a dependable angle.",
}

MOST_WEDGE_DEG = 25.0  # between a vertebra's two endplates
MOST_TURN_DEG = 40.0  # between neighbours


def is_implausible(landmarks: Array, midlines: Array, plates: Array) -> bool:
    """What landmarks and their `vertebra_tilts` show by themselves, whoever placed them."""
    return bool(
        np.abs(plates[:, 0] - plates[:, 1]).max() > MOST_WEDGE_DEG
        or np.abs(midlines[1:] - midlines[:-1]).max() > MOST_TURN_DEG
        or not is_convex(landmarks).all()
    )
