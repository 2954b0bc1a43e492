"""Vertebra geometry, shared by the runtime and by training.

Coordinates are (x, y), x to the right and y down, and (0, 0) is the top-left *corner* of the
top-left pixel, as in DICOM. Landmarks have shape (N, 4, 2): vertebrae from top to bottom, corners
top-left, top-right, bottom-left, bottom-right.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

LEVELS = tuple(f"T{n}" for n in range(1, 13)) + tuple(f"L{n}" for n in range(1, 6))
VERTEBRA_COUNT = len(LEVELS)
OUTLINE_ORDER = [0, 1, 3, 2]  # the corners, clockwise


class Box(NamedTuple):
    """A rectangle of whole source pixels."""

    left: int
    top: int
    width: int
    height: int


def as_complex(points: Array) -> Array:
    """x + iy. With 68 corners the cost lies in the number of NumPy calls, which this halves."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def centres(landmarks: Array) -> Array:
    return landmarks.sum(axis=-2) / 4


def across(landmarks: Array) -> Array:
    """(N, 2) vectors from the middle of each vertebra's left side to the middle of its right."""
    return (landmarks[:, 1] + landmarks[:, 3] - landmarks[:, 0] - landmarks[:, 2]) / 2


def down(landmarks: Array) -> Array:
    """(N, 2) vectors from the middle of each upper endplate to the middle of the lower."""
    return (landmarks[:, 2] + landmarks[:, 3] - landmarks[:, 0] - landmarks[:, 1]) / 2


def endplates(landmarks: Array) -> Array:
    """(N, 2, 2) left-to-right vectors of each vertebra's upper and lower endplate."""
    return landmarks[:, 1::2] - landmarks[:, 0::2]


def length(vectors: Array) -> Array:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def tilt_deg(vectors: Array) -> Array:
    """Direction in degrees; positive where the right end is lower in the image."""
    return np.degrees(np.arctan2(vectors[..., 1], vectors[..., 0]))


def cross(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def wrap_deg(angles: Array) -> Array:
    """The same directions within -180 to 180 degrees."""
    return (angles + 180) % 360 - 180


def is_convex(landmarks: Array) -> Array:
    """(N,) whether the corners outline a convex shape in the right order, with none crossed."""
    outline = landmarks[:, OUTLINE_ORDER]
    sides = outline[:, [1, 2, 3, 0]] - outline
    return np.asarray((cross(sides, sides[:, [1, 2, 3, 0]]) > 0).all(axis=1))
