"""Curves and Cobb angles, in the Scoliosis Research Society's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..geometry import Array, as_complex
from ..read.film import Side
from .levels import NAMES
from .observation import Calibration

SCOLIOSIS_DEG = 10.0  # a smaller bend is no curve, though the major one is always reported
FEWEST_IN_MINOR_CURVE = 3  # vertebrae
# Each region, with the lowest apex that it takes.
REGIONS = {"proximal thoracic": "T5", "main thoracic": "T11", "thoracolumbar": "L1", "lumbar": "S2"}
REGION_OF = {
    apex: next(name for name, last in REGIONS.items() if index <= NAMES.index(last))
    for index, apex in enumerate(NAMES)
}

Ends = tuple[int, int]  # the indices of the upper and the lower end vertebra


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
    interval: tuple[float, float]  # degrees; holds a labeller's angle nine times in ten
    # From the vertical through the lowest vertebra; positive towards the convex side.
    apex_translation_px: float
    apex_translation_mm: float | None
    apex_wedge_deg: float  # between its endplates; positive where it is taller on the convex side
    chosen: bool  # a person chose the end vertebrae

    @property
    def ends(self) -> Ends:
        return self.upper, self.lower

    def describe(self) -> str:
        """Such as "T5-T11, apex T8, main thoracic, convex to the image left"."""
        span = f"vertebrae {self.upper}-{self.lower}, apex {self.apex}"
        if self.region:
            span = f"{self.upper_level}-{self.lower_level}, apex {self.apex_level}, {self.region}"
        return f"{span}, convex to the {self.convex_side}"


def side_name(to_the_right: bool, patient_left: Side | None) -> str:
    """A side of the upright image, as the patient's where that is known."""
    side = "right" if to_the_right else "left"
    if patient_left:
        return "patient left" if side == patient_left else "patient right"
    return f"image {side}"


def is_same_curve(first: Ends, second: Ends) -> bool:
    """Whether more than half of either lies within the other."""
    shared = min(first[1], second[1]) - max(first[0], second[0])
    return 2 * shared > min(first[1] - first[0], second[1] - second[0])


def vertebra_tilts(landmarks: Array) -> tuple[Array, Array]:
    """Degrees of the (N,) midlines and the (N, 2) upper and lower endplates.

    They are unwrapped down the spine, so that no angle is folded back at 90 or 180 degrees.
    """
    corners = as_complex(landmarks)
    plates = corners[:, 1::2] - corners[:, 0::2]
    midlines = plates[:, 0] + plates[:, 1]
    turns = midlines.copy()
    turns[1:] *= midlines[:-1].conj()
    tilts = np.angle(turns, deg=True).cumsum()
    return tilts, tilts[:, None] + np.angle(plates * midlines.conj()[:, None], deg=True)


def measure_curves(
    landmarks: Array,
    levels: Sequence[str] | None = None,
    patient_left: Side | None = None,
    chosen: Sequence[Ends] = (),
    *,
    only_chosen: bool = False,
    half_width: Callable[[Ends], float] = lambda ends: Calibration.interval_floor_deg,
    unit_mm: float | None = None,
    tilts: tuple[Array, Array] | None = None,
) -> tuple[Curve, ...]:
    """Curves from top to bottom, from upright landmarks in physical geometry.

    A chosen curve takes the place of the one that was found there. `tilts` spares working out
    `vertebra_tilts` again.
    """
    midlines, plates = tilts or vertebra_tilts(landmarks)
    bends = plates[:, 1] - plates[:, :1]  # [upper, lower]; positive is convex to the image's right
    found = [] if only_chosen else _find_ends(bends, midlines)
    kept = [ends for ends in found if not any(is_same_curve(ends, other) for other in chosen)]

    middle = (as_complex(landmarks).sum(axis=1) / 4).tolist()
    curves = []
    for upper, lower in sorted({*chosen, *kept}):
        bend = bends.item(upper, lower)
        angle, sign = abs(bend), 1 if bend > 0 else -1
        apex = upper + _apex(middle[upper : lower + 1], sign)
        translation = sign * (middle[apex] - middle[-1]).real
        reach = half_width((upper, lower))
        curve = Curve(
            angle,
            upper,
            lower,
            apex,
            upper_level=levels[upper] if levels else None,
            lower_level=levels[lower] if levels else None,
            apex_level=levels[apex] if levels else None,
            region=REGION_OF[levels[apex]] if levels else None,
            convex_side=side_name(bend > 0, patient_left),
            interval=(max(angle - reach, 0.0), angle + reach),
            apex_translation_px=translation,
            apex_translation_mm=translation * unit_mm if unit_mm else None,
            apex_wedge_deg=sign * bends.item(apex, apex),
            chosen=(upper, lower) in chosen,
        )
        curves.append(curve)
    return tuple(curves)


def _find_ends(bends: Array, midlines: Array) -> list[Ends]:
    """The largest bend that holds no opposite curve, then the same above it and below it."""
    descending, long_enough = _spans(len(midlines))
    turns = (midlines - midlines[:, None]) * long_enough
    opposite = np.where(bends > 0, -_within(np.minimum, turns), _within(np.maximum, turns))
    sizes = np.where(descending & (opposite < SCOLIOSIS_DEG), np.abs(bends), -1.0)
    minor_sizes = sizes * long_enough

    def search(first: int, last: int, table: Array, least: float) -> list[Ends]:
        if first == last:
            return []
        span = last + 1 - first
        upper, lower = divmod(int(table[first : last + 1, first : last + 1].argmax()), span)
        upper, lower = first + upper, first + lower
        if table.item(upper, lower) < least:
            return []
        return [
            *search(first, upper, minor_sizes, SCOLIOSIS_DEG),
            (upper, lower),
            *search(lower, last, minor_sizes, SCOLIOSIS_DEG),
        ]

    return search(0, len(midlines) - 1, sizes, 0)


@cache
def _spans(count: int) -> tuple[Array, Array]:
    """[upper, lower] whether the pair can end a curve, and whether it can end a minor one."""
    steps = np.arange(count) - np.arange(count)[:, None]
    return steps > 0, steps >= FEWEST_IN_MINOR_CURVE - 1


def _within(extreme: np.ufunc, table: Array) -> Array:
    """[i, j] becomes the most extreme table[k, l] with i <= k and l <= j."""
    return extreme.accumulate(extreme.accumulate(table, axis=1)[::-1], axis=0)[::-1]


def _apex(middle: list[complex], sign: int) -> int:
    """The vertebra that lies farthest to the convex side, which is the right if `sign` is 1."""
    sideways = [sign * point.real for point in middle]
    apex = sideways.index(max(sideways))
    if len(middle) > 2 and apex in (0, len(middle) - 1):
        # The whole curve leans, so the distance is taken from its chord, not from the vertical.
        chord = middle[-1] - middle[0]
        sideways = [sign * ((point - middle[0]).conjugate() * chord).imag for point in middle[1:-1]]
        apex = 1 + sideways.index(max(sideways))
    return apex
