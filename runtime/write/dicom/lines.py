"""The two lines of a Cobb angle, as a report holds them."""

import numpy as np

from ...geometry import Array, length
from ...measure.curves import Curve
from ...measure.frame import ImageFrame
from ...measure.measurement import Measurement


def report_lines(result: Measurement, curve: Curve) -> Array:
    """(2, 2, 2) in source pixels: the two endplates, lengthened where OHIF would misread them."""
    lines = onto_image(result.endplate_lines(curve), result.image)
    square = lines * (1, result.image.pixel_aspect)
    if _nearest_ends_are_on_one_side(square):
        return lines
    # Over the same stretch of their mean direction, they are the legs of an isosceles trapezoid.
    vectors = square[:, 1] - square[:, 0]
    along = square @ (vectors / length(vectors)[:, None]).sum(axis=0)
    shares = ((along.min(), along.max()) - along[:, :1]) / np.diff(along)
    return np.stack([_stretch(*pair, result.image) for pair in zip(lines, shares, strict=True)])


def onto_image(lines: Array, image: ImageFrame) -> Array:
    """Each (2, 2) line moved whole, so at the same angle, to where DICOM requires it to lie."""
    below = lines.min(axis=-2, keepdims=True).clip(max=0)
    beyond = (lines.max(axis=-2, keepdims=True) - (image.width, image.height)).clip(min=0)
    return lines - below - beyond


def _nearest_ends_are_on_one_side(lines: Array) -> bool:
    """OHIF takes the lines to meet at their two nearest ends. On a curve that leans, those are a
    left and a right end, and it shows 180 degrees less the angle."""
    squares = length(lines[0, :, None] - lines[1]) ** 2
    margin = (length(lines[:, 1] - lines[:, 0]).mean() / 2) ** 2  # to leave room for a drag
    return bool(squares.diagonal().min() + margin < np.fliplr(squares).diagonal().min())


def _stretch(line: Array, shares: Array, image: ImageFrame) -> Array:
    """The line between two shares of its length, from 0 and 1 outwards, as far as the edge."""
    vector, size = line[1] - line[0], (image.width, image.height)
    moving = vector != 0
    edges = (np.array([(0, 0), size]) - line[0])[:, moving] / vector[moving]
    shares = shares.clip(edges.min(axis=0).max(), edges.max(axis=0).min())
    return (line[0] + shares[:, None] * vector).clip(0, size)
