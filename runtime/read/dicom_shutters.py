"""Display shutters: the shapes outside which a viewer shows nothing."""

import cv2
import numpy as np
from pydicom import Dataset

from ..geometry import Array
from .dicom_tags import numbers, values
from .film import LONGEST_SIDE, Film

EDGES = (
    "ShutterLeftVerticalEdge",
    "ShutterUpperHorizontalEdge",
    "ShutterRightVerticalEdge",
    "ShutterLowerHorizontalEdge",
)
CIRCLE_POINTS = 360
SMALLEST_OPENING = 0.01  # of the film. Devices write zeros for a shutter that they do not use.


def shuttered(dataset: Dataset, film: Film) -> Array | None:
    """Which of the film's pixels are hidden; None if there is no sound shutter."""
    hidden = None
    for shape in {str(shape).strip().upper() for shape in values(dataset, "ShutterShape")}:
        outline = _outline(shape, dataset, film.pixel_aspect)
        if len(outline) < 3:
            continue
        # DICOM counts pixels from 1, and OpenCV from 0.
        points = film.from_source(outline.clip(-4 * LONGEST_SIDE, 4 * LONGEST_SIDE) - 0.5) - 0.5
        opening = np.zeros((film.height, film.width), np.uint8)
        cv2.fillPoly(opening, [points.round().astype(np.int32)], (1,))
        if cv2.countNonZero(opening) >= SMALLEST_OPENING * opening.size:
            hidden = opening == 0 if hidden is None else hidden | (opening == 0)
    return hidden


def _outline(shape: str, dataset: Dataset, pixel_aspect: float) -> Array:
    """(N, 2) columns and rows; empty if the shape's tags are incomplete."""
    if shape == "RECTANGULAR":
        edges = [edge for keyword in EDGES for edge in numbers(dataset, keyword)[:1]]
        if len(edges) == 4:
            left, upper, right, lower = edges
            return np.array([[left, upper], [right, upper], [right, lower], [left, lower]])
    if shape == "CIRCULAR":
        centre = numbers(dataset, "CenterOfCircularShutter")
        radius = numbers(dataset, "RadiusOfCircularShutter")  # in columns
        if len(centre) == 2 and radius:
            angles = np.linspace(0, 2 * np.pi, CIRCLE_POINTS, endpoint=False)
            circle = np.stack([np.cos(angles), np.sin(angles) / pixel_aspect], axis=1)
            return circle * radius[0] + centre[::-1]
    if shape == "POLYGONAL":
        vertices = numbers(dataset, "VerticesOfThePolygonalShutter")
        if len(vertices) % 2 == 0:
            return np.reshape(vertices, (-1, 2))[:, ::-1]
    return np.empty((0, 2))
