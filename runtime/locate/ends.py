"""Where the film's edge cuts the spine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends.model_info import ModelInfo
from ..geometry import VERTEBRA_COUNT, down, length
from ..read.film import Film
from .spine import Spine

MOST_OVERHANG = 0.15  # of a vertebra's height; less is within the corners' own error
# With one end cut off, a chain still counts 17 if it can slide onto C7 or S1. That takes a film
# with no room at one end and plenty at the other, and there a slight suspicion is enough.
NO_ROOM, PLENTY_OF_ROOM = 0.08, 0.15  # of the spine's height
SLIGHT_SUSPICION = 0.005


class Cut(NamedTuple):
    top: bool  # T1 seems to lie off the film
    bottom: bool  # L5 does


def trimmed(spine: Spine, film: Film, info: ModelInfo) -> tuple[Spine, Cut]:
    """Without the vertebrae that the edge cuts, or that were borrowed to make up 17."""
    if not len(spine.places):
        return spine, Cut(False, False)
    cut = _cut(spine, film, info)
    spine = _within_film(spine, film)
    # Dropping a true end vertebra would change the angle, so a mere suspicion drops none.
    is_likely = max(spine.traits.cut_top, spine.traits.cut_bottom) > 0.5
    if len(spine.places) == VERTEBRA_COUNT and cut.top != cut.bottom and is_likely:
        kept = np.arange(VERTEBRA_COUNT - 1) + cut.bottom
        places = spine.places[kept] + cut.top - cut.bottom
        spine = replace(spine, vertebrae=spine.vertebrae[kept], places=places)
    return spine, cut


def _cut(spine: Spine, film: Film, info: ModelInfo) -> Cut:
    landmarks, traits = spine.vertebrae.landmarks, spine.traits
    top, bottom = min(landmarks[0, :, 1].tolist()), max(landmarks[-1, :, 1].tolist())
    above, below, span = top, film.height - bottom, bottom - top

    def least(room: float, other_room: float, fitted: float) -> float:
        could_slide = room < NO_ROOM * span and other_room > PLENTY_OF_ROOM * span
        return SLIGHT_SUSPICION if could_slide else fitted

    return Cut(
        traits.cut_top > least(above, below, info.cut_top_score),
        traits.cut_bottom > least(below, above, info.cut_bottom_score),
    )


def _within_film(spine: Spine, film: Film) -> Spine:
    """A vertebra that only grazes the edge is moved inside, whole, which keeps its tilt."""
    landmarks, size = spine.vertebrae.landmarks, (film.width, film.height)
    if landmarks.min() >= 0 and (landmarks <= size).all():
        return spine
    inward = np.maximum(-landmarks.min(axis=1), 0) - np.maximum(landmarks.max(axis=1) - size, 0)
    whole = length(inward) <= MOST_OVERHANG * length(down(landmarks))
    moved = replace(spine.vertebrae, landmarks=np.clip(landmarks + inward[:, None], 0, size))
    return replace(spine, vertebrae=moved[whole], places=spine.places[whole])
