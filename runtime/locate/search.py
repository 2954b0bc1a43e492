"""Decide where in a film the network looks.

A film cropped to the spine takes one look. In a whole film, the first look finds the spine and
the next spends all of the network's pixels on it.
"""

import math

import numpy as np

from ..backends.base import Backend
from ..backends.candidates import NO_TRAITS, Candidates, Traits
from ..backends.preprocess import whole_bands
from ..errors import BackendError
from ..geometry import VERTEBRA_COUNT, Box
from ..read.film import Film
from .spine import Spine, pick_spine

WIDEST_LOOK = 0.6  # physical width over height; a wider film is searched in strips
STRIP_WIDTH = 0.45  # likewise
MOST_STRIPS = 7
FEWEST_TO_FOLLOW = 5  # vertebrae
MARGIN_ABOVE, MARGIN_BELOW = 0.055, 0.085  # of the spine's height, as in AASCE's crops
CLOSE_WIDTH = 0.37  # physical width over height, likewise
MOST_CLOSER_LOOKS = 2
ROUGH_ABOVE_PIXELS = 7_000_000  # so large a film is whole, and will get a closer look anyway


def find_spine(film: Film, backend: Backend) -> Spine:
    """The best chain in an upright film, however poor."""
    return search(film, backend)[0]


def search(film: Film, backend: Backend) -> tuple[Spine, list[Spine]]:
    """The best chain, and what each of the first looks saw."""
    info = backend.info
    with backend.open(film) as look:

        def spine_in(box: Box, rough: bool = False) -> Spine:
            box = whole_bands(box, info.input_height)
            rows = look(box, rough)
            if not np.isfinite(rows).all():
                raise BackendError(
                    f"{backend.name} returned NaN or infinity with the {info.identity} model; "
                    "nothing was measured. Try the model in FP32."
                )
            candidates = Candidates.from_rows(rows, box, info.input_size)
            traits = Traits.from_row(rows[-1]) if info.describes_film else NO_TRAITS
            return pick_spine(candidates, film.pixel_aspect, info, traits)

        rough = film.width * film.height > ROUGH_ABOVE_PIXELS
        boxes = first_boxes(film)
        first = [spine_in(box, rough) for box in boxes]
        spine, box = max(zip(first, boxes, strict=True), key=lambda found: found[0].merit)
        for _ in range(MOST_CLOSER_LOOKS):
            if len(spine.places) < FEWEST_TO_FOLLOW:
                break
            closer = box_around(spine, film)
            if not rough and _serves_for(box, closer):
                break
            spine, box, rough = spine_in(closer), closer, False
    return spine, first


def first_boxes(film: Film) -> list[Box]:
    height = film.height * film.pixel_aspect  # in pixel widths
    if film.width <= WIDEST_LOOK * height:
        return [Box(0, 0, film.width, film.height)]
    width = max(math.ceil(STRIP_WIDTH * height), math.ceil(2 * film.width / (MOST_STRIPS + 1)))
    count = math.ceil(2 * (film.width - width) / width) + 1  # each overlaps the next by half
    lefts = np.linspace(0, film.width - width, count)
    return [Box(round(left), 0, width, film.height) for left in lefts]


def box_around(spine: Spine, film: Film) -> Box:
    """The crop that AASCE would make, with room for the levels that were not found."""
    landmarks, places = spine.vertebrae.landmarks, spine.places
    (left, top), (right, bottom) = landmarks.min(axis=(0, 1)), landmarks.max(axis=(0, 1))
    pitch = (bottom - top) / (places[-1] - places[0] + 1)
    top -= places[0] * pitch
    bottom += (VERTEBRA_COUNT - 1 - places[-1]) * pitch
    top, bottom = top - MARGIN_ABOVE * (bottom - top), bottom + MARGIN_BELOW * (bottom - top)
    half_width = max(CLOSE_WIDTH * (bottom - top) * film.pixel_aspect, 1.4 * (right - left)) / 2
    middle = (left + right) / 2

    x = min(max(round(middle - half_width), 0), film.width - 1)
    y = min(max(round(top), 0), film.height - 1)
    width = min(round(middle + half_width), film.width) - x
    return Box(x, y, max(width, 1), max(min(round(bottom), film.height) - y, 1))


def _serves_for(seen: Box, wanted: Box) -> bool:
    """Whether the look already taken covers the wanted box at nearly its magnification."""
    beyond_rows = max(seen.top - wanted.top, wanted.top + wanted.height - seen.top - seen.height)
    beyond_columns = max(
        seen.left - wanted.left, wanted.left + wanted.width - seen.left - seen.width
    )
    return (
        wanted.height > 0.85 * seen.height
        and wanted.width > 0.6 * seen.width
        and beyond_rows < 0.03 * seen.height
        and beyond_columns < 0.15 * seen.width
    )
