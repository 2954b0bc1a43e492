"""A vertebra's four corners, from its outline or its mask."""

import cv2
import numpy as np

from runtime.geometry import Array, cross
from train.errors import DataError

SIDE_SAMPLES = 400  # around the whole outline
CORNER_SHARE = 0.2  # of a side, at each end; it is rounded, and says nothing of the side's line


def corners_of_outline(points: Array) -> Array:
    """(4, 2) in no particular order. Four points are the corners. Of more, the corners are where
    the lines along the convex hull's four sides meet."""
    points = np.unique(points, axis=0)  # some tools close a polygon by repeating its first point
    if len(points) == 4:
        return points
    outline = points.astype(np.float32)
    hull = (
        points[cv2.convexHull(outline, returnPoints=False).ravel()] if len(points) > 4 else points
    )
    if len(hull) < 4:
        raise DataError(f"A shape has {len(hull)} corners; a vertebra has four.")
    closed = np.concatenate([hull, hull[:1]])
    way = np.append(0, np.linalg.norm(np.diff(closed, axis=0), axis=1).cumsum())
    nearest = np.linalg.norm(cv2.boxPoints(cv2.minAreaRect(outline))[:, None] - hull, axis=2)
    starts = np.sort(way[nearest.argmin(axis=1)])
    spans = np.diff(starts, append=starts[0] + way[-1])
    if not spans.all():
        raise DataError("A shape has no four sides; outline the vertebra's body.")

    shares = np.linspace(CORNER_SHARE, 1 - CORNER_SHARE, SIDE_SAMPLES // 4)
    places = (starts[:, None] + spans[:, None] * shares) % way[-1]
    sides = np.stack([np.interp(places, way, closed[:, axis]) for axis in (0, 1)], axis=-1)
    middles = sides.mean(axis=1)
    directions = np.linalg.svd(sides - middles[:, None], full_matrices=False).Vh[:, 0]
    following = np.roll(directions, -1, axis=0)
    sines = cross(directions, following)
    if np.abs(sines).min() < 0.3:
        raise DataError("A shape has no four sides; outline the vertebra's body.")
    reach = cross(np.roll(middles, -1, axis=0) - middles, following) / sines
    return np.asarray(middles + reach[:, None] * directions)


def corners_of_mask(mask: Array) -> Array:
    """Of the largest patch in a mask that covers the film from its top-left corner."""
    mask = np.ascontiguousarray(mask != 0, np.uint8)
    patches, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not patches:
        raise DataError("A mask is empty.")
    pixels = max(patches, key=cv2.contourArea).reshape(-1, 1, 2).astype(np.float64)
    return corners_of_outline((pixels + [(0, 0), (1, 0), (0, 1), (1, 1)]).reshape(-1, 2))
