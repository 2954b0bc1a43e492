"""A film: one grey image, and what is known of how to read it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..errors import InputError
from ..geometry import Array

if TYPE_CHECKING:
    from pydicom import Dataset

Side = Literal["left", "right"]

MOST_PIXELS = 200_000_000
LONGEST_SIDE = 65_535
MOST_PIXEL_ASPECT = 8.0


@dataclass(frozen=True)
class Film:
    pixels: Any  # a 2-D NumPy array, or a `DeviceArray`
    pixel_aspect: float = 1.0  # a pixel's height over its width
    inverted: bool = False  # bone is dark
    patient_left: Side | None = None  # the side of the upright image that the patient's left is on
    quarter_turns: int = 0  # anticlockwise, to bring the head to the top
    tagged_lateral: bool = False
    header: "Dataset | None" = None
    instance_digest: str | None = None  # tells DICOM images apart without disclosing their UID

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def on_host(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    def upright(self) -> "Film":
        if not self.quarter_turns:
            return self
        aspect = 1 / self.pixel_aspect if self.quarter_turns % 2 else self.pixel_aspect
        pixels = np.rot90(self.pixels, self.quarter_turns)
        return replace(self, pixels=pixels, pixel_aspect=aspect, quarter_turns=0)


def turn_points(points: Array, width: float, height: float, quarter_turns: int) -> Array:
    """Where points of a width x height image land when `np.rot90` turns it."""
    for _ in range(quarter_turns % 4):
        points = np.stack([points[..., 1], width - points[..., 0]], axis=-1)
        width, height = height, width
    return points


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise InputError(f"The image is empty: {width} x {height} pixels.")
    if height * width > MOST_PIXELS or max(height, width) > LONGEST_SIDE:
        raise InputError(
            f"The image is too large: {width} x {height} pixels. The limits are "
            f"{MOST_PIXELS // 10**6} megapixels and {LONGEST_SIDE} pixels a side."
        )


def check_single(frames: int) -> None:
    if frames > 1:
        raise InputError(f"The file holds {frames} frames; one film is expected.")


def aspect_of(spacing: Any) -> float | None:
    """Height over width from (row spacing, column spacing); None if it is malformed."""
    try:
        between_rows, between_columns = np.asarray(spacing, dtype=float).tolist()
        aspect = float(between_rows / between_columns)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    sound = between_rows > 0 and 1 / MOST_PIXEL_ASPECT <= aspect <= MOST_PIXEL_ASPECT
    return aspect if sound else None
