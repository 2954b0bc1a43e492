"""From a box of source pixels to the network's input. `backends/preprocess.cu` does the same.

Shrinking comes first, so that each source pixel is touched once and the window is found on a
small image. No step rounds, so the bit depth and the offset of the source do not matter.
"""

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


def band_rows(box_height: int, input_height: int) -> int:
    """How many source rows are summed into one band before the area resize."""
    return max(1, box_height // input_height)


def whole_bands(box: Box, input_height: int) -> Box:
    """The box less the last few rows, those that fill no band."""
    return box._replace(height=box.height - box.height % band_rows(box.height, input_height))


def shrink(pixels: Array, box: Box, size: tuple[int, int], inverted: bool = False) -> Array:
    """Area-resize a box of `whole_bands` to float32 (height, width), at any offset and gain."""
    height, width = size
    rows = band_rows(box.height, height)
    crop = pixels[box.top : box.top + box.height, box.left : box.left + box.width]
    # Narrow integer sums are the quickest that NumPy has.
    narrow = crop.dtype == np.uint8 and rows <= 257
    sums = crop.reshape(-1, rows, box.width).sum(axis=1, dtype=np.uint16 if narrow else np.float32)
    bands = sums.astype(np.float32, order="C", copy=False)
    # Exact on integer data, so signed, shifted and inverted copies of a film give the same bits.
    bands -= bands[0, 0]
    if len(bands) < height or box.width < width:
        # OpenCV averages true areas only while it shrinks both axes or changes just one.
        bands = cv2.resize(bands, (width, len(bands)), interpolation=cv2.INTER_AREA)
    small = cv2.resize(bands, (width, height), interpolation=cv2.INTER_AREA)
    return np.negative(small, out=small) if inverted else small


def normalise(small: Array) -> Array:
    """Window a shrunken float32 image in place. A flat image becomes all zeros."""
    height, width = small.shape
    rows = (2 * np.arange(SAMPLE_ROWS) + 1) * height // (2 * SAMPLE_ROWS)
    columns = (2 * np.arange(SAMPLE_COLUMNS) + 1) * width // (2 * SAMPLE_COLUMNS)
    ranked = np.sort(small[rows[:, None], columns], axis=None)
    low, high = ranked[LOW_RANK], ranked[HIGH_RANK]
    small -= (low + high) / 2
    small *= 2 * GAIN / (high - low) if high - low > FLAT_SHARE * abs(high) + FLAT_FLOOR else 0
    return np.clip(small, -LIMIT, LIMIT, out=small)


def preprocess(pixels: Array, box: Box, size: tuple[int, int], inverted: bool = False) -> Array:
    return normalise(shrink(pixels, box, size, inverted))
