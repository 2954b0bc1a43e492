"""Curves and Cobb angles, in the Scoliosis Research Society's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry import LEVELS, Array, across, centres, cross, endplates, tilt_deg, wrap_deg
from ..read.film import Side

SCOLIOSIS_DEG = 10.0  # a smaller bend is no curve, though the major one is always reported
FEWEST_IN_MINOR_CURVE = 3  # vertebrae
# Each region, with the lowest apex that it takes.
REGIONS = {"proximal thoracic": "T5", "main thoracic": "T11", "thoracolumbar": "L1", "lumbar": "L5"}


@dataclass(frozen=True)
class Curve:
    """`upper`, `lower` and `apex` index the landmarks. Names are None where levels are unknown."""

    angle: float  # degrees
    upper: int
    lower: int
    apex: int
    upper_level: str | None
    lower_level: str | None
    apex_level: str | None
    region: str | None
    convex_side: str  # "patient left", "patient right", "image left" or "image right"

    def describe(self) -> str:
        """Such as "T5-T11, apex T8, main thoracic, convex to the image left"."""
        span = f"vertebrae {self.upper + 1}-{self.lower + 1}, apex {self.apex + 1}"
        if self.region:
            span = f"{self.upper_level}-{self.lower_level}, apex {self.apex_level}, {self.region}"
        return f"{span}, convex to the {self.convex_side}"


def measure_curves(
    landmarks: Array,
    levels: Sequence[str] | None = None,
    patient_left: Side | None = None,
    end_vertebrae: Sequence[tuple[int, int]] | None = None,
) -> tuple[Curve, ...]:
    """Curves from top to bottom, from upright landmarks in physical geometry."""
    # Unwrapped down the spine, so that no angle is folded back at 90 or 180 degrees.
    midlines = np.unwrap(tilt_deg(across(landmarks)), period=360)
    plates = midlines[:, None] + wrap_deg(tilt_deg(endplates(landmarks)) - midlines[:, None])
    bends = plates[:, 1] - plates[:, :1]  # [upper, lower]; positive is convex to the image's right
    if end_vertebrae is None:
        end_vertebrae = _find_ends(bends, midlines)

    middle = centres(landmarks)
    curves = []
    for upper, lower in sorted(end_vertebrae):
        to_the_right = bends[upper, lower] > 0
        apex = upper + _apex(middle[upper : lower + 1], to_the_right)
        side = "right" if to_the_right else "left"
        names: list[str | None] = [None] * 4
        if levels:
            names = [levels[upper], levels[lower], levels[apex], _region(levels[apex])]
        convex = f"image {side}"
        if patient_left:
            convex = "patient left" if side == patient_left else "patient right"
        angle = float(abs(bends[upper, lower]))
        curves.append(Curve(angle, upper, lower, apex, *names, convex))  # type: ignore[call-arg, arg-type]
    return tuple(curves)


def _find_ends(bends: Array, midlines: Array) -> list[tuple[int, int]]:
    """The largest bend that holds no opposite curve, then the same above it and below it."""
    order = np.arange(len(midlines))
    steps = order - order[:, None]
    turns = np.where(steps >= FEWEST_IN_MINOR_CURVE - 1, midlines - midlines[:, None], 0)
    opposite = np.where(bends > 0, _largest_within(-turns), _largest_within(turns))
    sizes = np.where((steps > 0) & (opposite < SCOLIOSIS_DEG), np.abs(bends), -1)
    minor_sizes = np.where(steps >= FEWEST_IN_MINOR_CURVE - 1, sizes, -1)

    def search(first: int, last: int, table: Array, least: float) -> list[tuple[int, int]]:
        part = table[first : last + 1, first : last + 1]
        if part.max() < least:
            return []
        upper, lower = (first + index for index in divmod(int(part.argmax()), len(part)))
        return [
            *search(first, upper, minor_sizes, SCOLIOSIS_DEG),
            (upper, lower),
            *search(lower, last, minor_sizes, SCOLIOSIS_DEG),
        ]

    return search(0, len(midlines) - 1, sizes, 0)


def _largest_within(table: Array) -> Array:
    """[i, j] becomes the largest table[k, l] with i <= k and l <= j."""
    return np.maximum.accumulate(np.maximum.accumulate(table, axis=1)[::-1], axis=0)[::-1]


def _apex(middle: Array, to_the_right: bool) -> int:
    """The vertebra that lies farthest to the convex side."""
    sign = 1 if to_the_right else -1
    apex = int((sign * middle[:, 0]).argmax())
    if len(middle) > 2 and apex in (0, len(middle) - 1):
        # The whole curve leans, so the distance is taken from its chord, not from the vertical.
        apex = 1 + int((sign * cross(middle[1:-1] - middle[0], middle[-1] - middle[0])).argmax())
    return apex


def _region(apex: str) -> str:
    return next(name for name, last in REGIONS.items() if LEVELS.index(apex) <= LEVELS.index(last))
