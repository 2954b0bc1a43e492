"""A film: one grey image, and what is known of how to read it."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..errors import InputError
from ..geometry import Array

if TYPE_CHECKING:
    from pydicom import Dataset

Side = Literal["left", "right"]
View = Literal["lateral", "oblique"]
Posture = Literal["bending", "traction", "supine"]

MOST_PIXELS = 200_000_000
LONGEST_SIDE = 65_535
MOST_PIXEL_ASPECT = 8.0
# No detector's pixels lie outside this. Such a spacing is a ratio, a placeholder or another unit.
FINEST_MM, COARSEST_MM = 0.02, 1.0


@dataclass(frozen=True)
class Origin:
    """Where reduced or turned pixels lie in their source."""

    size: tuple[int, int]  # the source's height and width
    matrix: Array  # (3, 2): a point's (x, y, 1) times this is its (x, y) in the source

    @classmethod
    def of_reduction(cls, size: tuple[int, int], factor: int) -> "Origin":
        """For pixels that are centred on every `factor`th source pixel, as a wavelet's are."""
        shift = (1 - factor) / 2
        return cls(size, np.array([[factor, 0], [0, factor], [shift, shift]], dtype=float))


@dataclass(frozen=True)
class Film:
    pixels: Any  # a 2-D NumPy array, or a `DeviceArray`
    pixel_aspect: float = 1.0  # a pixel's height over its width
    inverted: bool = False  # bone is dark
    patient_left: Side | None = None  # the side of the upright image that the patient's left is on
    quarter_turns: int = 0  # anticlockwise, to bring the head to the top
    spacing_mm: tuple[float, float] | None = None  # between the source's rows, and its columns
    polarity_stated: bool = False  # a header or a keyword gave `inverted`
    orientation_stated: bool = False  # a header or a keyword gave `quarter_turns`
    linear: bool = False  # the source holds raw detector values, and `pixels` their logarithm
    tagged_view: View | None = None  # the header says that this is no frontal view
    posture: Posture | None = None  # the header says that the patient was not simply standing
    own_output: bool = False  # vldet wrote the source; `pixels` is a blank
    header: "Dataset | None" = None
    instance_digest: str | None = None  # tells DICOM images apart without disclosing their UID
    origin: Origin | None = None  # None while `pixels` are the source's own

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def source_size(self) -> tuple[int, int]:
        """The height and width of the source as it is stored."""
        return self.origin.size if self.origin else (self.height, self.width)

    @property
    def on_host(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    def to_source(self, points: Array) -> Array:
        """From (..., 2) points in `pixels` to the source's, undoing a reduction and any turns."""
        return points @ self.origin.matrix[:2] + self.origin.matrix[2] if self.origin else points

    def from_source(self, points: Array) -> Array:
        if self.origin is None:
            return points
        return (points - self.origin.matrix[2]) @ np.linalg.inv(self.origin.matrix[:2])

    def upright(self) -> "Film":
        """A view with the head at the top. No pixel is copied."""
        turns = self.quarter_turns % 4
        if not turns:
            return self
        pixels = np.rot90(self.pixels, turns) if self.on_host else self.pixels.rot90(turns)
        height, width = pixels.shape
        basis = np.array([[1.0, 0], [0, 1], [0, 0]])
        matrix = self.to_source(turn_points(basis, width, height, -turns))
        matrix[:2] -= matrix[2]
        return replace(
            self,
            pixels=pixels,
            pixel_aspect=1 / self.pixel_aspect if turns % 2 else self.pixel_aspect,
            quarter_turns=0,
            origin=Origin(self.source_size, matrix),
        )


def turn_points(points: Array, width: float, height: float, quarter_turns: int) -> Array:
    """Where points of a width x height image land when `np.rot90` turns it."""
    for _ in range(quarter_turns % 4):
        points = np.stack([points[..., 1], width - points[..., 0]], axis=-1)
        width, height = height, width
    return points


def instance_digest(sop_instance_uid: str) -> str:
    return hashlib.sha256(sop_instance_uid.encode()).hexdigest()[:16]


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


def millimetres_of(spacing: Any) -> tuple[float, float] | None:
    """A well-formed (row spacing, column spacing), if it can be a detector's in millimetres."""
    between_rows, between_columns = map(float, spacing)
    is_real = all(FINEST_MM <= side < COARSEST_MM for side in (between_rows, between_columns))
    return (between_rows, between_columns) if is_real else None
