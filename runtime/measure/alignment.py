"""How the spine stands as a whole. Each figure needs its vertebrae to be named."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..geometry import Array, centres, endplates, tilt_deg


@dataclass(frozen=True)
class Alignment:
    """In the upright image: a positive tilt is lower on its right, and an offset lies that way."""

    t1_tilt_deg: float | None = None  # of the upper endplate, from the horizontal
    l4_tilt_deg: float | None = None
    t1_offset_px: float | None = None  # of T1's centre from the vertical through L5's
    t1_offset_mm: float | None = None


def measure_alignment(
    landmarks: Array, levels: Sequence[str] | None, unit_mm: float | None
) -> Alignment:
    """From upright landmarks in physical geometry."""
    if not levels:
        return Alignment()
    tilts = dict(zip(levels, tilt_deg(endplates(landmarks)[:, 0]).tolist(), strict=True))
    x = dict(zip(levels, centres(landmarks)[:, 0].tolist(), strict=True))
    offset = x["T1"] - x["L5"] if "T1" in x and "L5" in x else None
    offset_mm = offset * unit_mm if offset is not None and unit_mm else None
    return Alignment(tilts.get("T1"), tilts.get("L4"), offset, offset_mm)
