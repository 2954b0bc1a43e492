"""From a box of source pixels to the network's input. `preprocess.cu` does the same on a GPU.

Whole rows are summed into bands, the bands are smoothed as much as an area resize would smooth
them, and the result is interpolated. That is several times quicker than OpenCV's area resize. No
step rounds, so the bit depth and the offset of the source do not matter.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..geometry import Array, Box

# The window comes from ranks among a grid of samples. It ignores the darkest and brightest 3%,
# which is where burned-in markers sit.
SAMPLE_ROWS, SAMPLE_COLUMNS = 64, 32
LOW_RANK = 61
HIGH_RANK = SAMPLE_ROWS * SAMPLE_COLUMNS - 1 - LOW_RANK
# The window maps to +-GAIN and values are clipped at +-LIMIT, so bone just past it keeps detail.
GAIN, LIMIT = 2.0, 2.5
# A window as narrow as float32's rounding errors would turn those into a picture.
FLAT_SHARE, FLAT_FLOOR = 1e-5, 1e-30
LEAST_SMOOTHED_SCALE = 4 / 3  # up to here, linear interpolation alone is close to an area resize
ROUGH_SAMPLES = 2  # a rough look reads at least this many pixels each way for one of the network's
CACHED_SUMS = 1 << 16  # bands are narrowed this many values at a time, which stay in a core's cache


class Smoothing(NamedTuple):
    """A box filter of 2 * reach + 1 cells whose two outermost cells count only in part."""

    reach: int
    edge: float

    @classmethod
    def between(cls, cells: int, outputs: int) -> "Smoothing":
        """With linear interpolation after it, this blurs as an area resize does."""
        scale = cells / outputs
        if scale <= LEAST_SMOOTHED_SCALE:
            return cls(0, 1.0)
        reach = int(scale + 1) // 2
        whole, variance = 2 * reach - 1, (scale**2 - 1) / 12
        return cls(reach, whole * (scale**2 - whole**2) / (24 * (reach**2 - variance)))

    def weights(self) -> Array:
        weights = np.ones(2 * self.reach + 1, np.float32)
        weights[0] = weights[-1] = self.edge
        return weights / weights.sum()


def band_rows(box_height: int, input_height: int) -> int:
    """How many source rows are summed into one band."""
    return max(1, box_height // input_height)


def whole_bands(box: Box, input_height: int) -> Box:
    """The box less the last few rows, those that fill no band."""
    return box._replace(height=box.height - box.height % band_rows(box.height, input_height))


def pixels_read(box: Box, size: tuple[int, int], rough: bool) -> tuple[range, range]:
    """The source's rows and columns that a look reads.

    A rough look takes evenly spaced ones, and is out of place by less than one output pixel.
    """

    def spread(start: int, length: int, outputs: int, in_bands: bool) -> range:
        step = max(1, length // (ROUGH_SAMPLES * outputs)) if rough else 1
        count = length // step
        count -= count % band_rows(count, outputs) if in_bands else 0
        first = start + (length - (count - 1) * step - 1) // 2
        return range(first, first + count * step, step)

    return spread(box.top, box.height, size[0], True), spread(box.left, box.width, size[1], False)


def is_enlarged(cells: tuple[int, int], size: tuple[int, int]) -> bool:
    """Then interpolation is cubic: a linear one would blur the little detail that there is."""
    return cells[0] < size[0] or cells[1] < size[1]


def shrink(
    pixels: Array, box: Box, size: tuple[int, int], inverted: bool = False, rough: bool = False
) -> Array:
    """Resize a box of `whole_bands` to float32 (height, width), at any offset and gain."""
    rows, columns = (slice(r.start, r.stop, r.step) for r in pixels_read(box, size, rough))
    crop = pixels[rows, columns]
    depth = band_rows(len(crop), size[0])
    cells = len(crop) // depth, crop.shape[1]
    down, along = (each.weights() for each in map(Smoothing.between, cells, size))
    interpolation = cv2.INTER_CUBIC if is_enlarged(cells, size) else cv2.INTER_LINEAR
    narrow = np.empty((cells[0], size[1]), np.float32)
    for first, bands in _sum_bands(crop, depth):
        part = narrow[first : first + len(bands)]
        cv2.resize(_smooth(bands, along[None]), part.shape[::-1], part, interpolation=interpolation)
    small = cv2.resize(_smooth(narrow, down[:, None]), size[::-1], interpolation=interpolation)
    return np.negative(small, out=small) if inverted else small


def _smooth(cells: Array, weights: Array) -> Array:
    """In place."""
    if weights.size > 1:
        cv2.filter2D(cells, -1, weights, dst=cells, borderType=cv2.BORDER_REPLICATE)
    return cells


def _sum_bands(crop: Array, rows: int) -> Iterator[tuple[int, Array]]:
    """A few bands at a time, in one buffer, each lot with the number of its first band.

    Each pixel counts by its difference from the first. That is exact on integers, so signed,
    shifted and inverted copies of a film give the same bits.
    """
    start = -rows * float(_for_opencv(crop[:1, :1])[0, 0])
    count = max(1, CACHED_SUMS // crop.shape[1])
    buffer = np.empty((count, crop.shape[1]), np.float32)
    for first in range(0, len(crop) // rows, count):
        part = _for_opencv(crop[first * rows : (first + count) * rows])
        sums = buffer[: len(part) // rows]
        sums.fill(start)
        for row in range(rows):
            cv2.accumulate(part[row::rows], sums)
        yield first, sums


def _for_opencv(view: Array) -> Array:
    """The same picture, in a type that OpenCV sums and with each row in one piece."""
    if view.dtype == np.int16:
        view = view.view(np.uint16) ^ 0x8000
    elif view.dtype not in (np.uint8, np.uint16, np.float32):
        view = view.astype(np.float32)
    elif view.itemsize not in map(abs, view.strides) or not view.flags.aligned:
        view = view.copy(order="K")
    # NumPy would copy a turned or mirrored view pixel by pixel, several times slower.
    down, along = view.strides
    if abs(down) < abs(along):
        return cv2.transpose(_for_opencv(view.T))
    return cv2.flip(view[:, ::-1], 1) if along < 0 else view


@lru_cache(maxsize=8)
def _sample_places(height: int, width: int) -> Array:
    rows = (2 * np.arange(SAMPLE_ROWS) + 1) * height // (2 * SAMPLE_ROWS)
    columns = (2 * np.arange(SAMPLE_COLUMNS) + 1) * width // (2 * SAMPLE_COLUMNS)
    return (rows[:, None] * width + columns).ravel()


def normalise(small: Array) -> Array:
    """Window a shrunken float32 image in place. A flat image becomes all zeros."""
    ranked = np.sort(small.take(_sample_places(*small.shape)))
    low, high = ranked[LOW_RANK], ranked[HIGH_RANK]
    small -= (low + high) / 2
    small *= 2 * GAIN / (high - low) if high - low > FLAT_SHARE * abs(high) + FLAT_FLOOR else 0
    return np.clip(small, -LIMIT, LIMIT, out=small)


def preprocess(
    pixels: Array, box: Box, size: tuple[int, int], inverted: bool = False, rough: bool = False
) -> Array:
    return normalise(shrink(pixels, box, size, inverted, rough))
