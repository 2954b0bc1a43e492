"""Arrays in host memory and in GPU memory."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..geometry import Array
from .film import check_size

# In the order of the `kind` argument in preprocess.cu.
DEVICE_DTYPES = tuple(np.dtype(name) for name in ("uint8", "uint16", "int16", "float32"))
NOT_FINITE = "The image holds NaN or infinite pixels."
LARGEST_VALUE = 1e30  # sums of such values still fit float32


def grey_pixels(source: Any) -> Array:
    """A 2-D array of finite numbers. A grey source is not copied."""
    pixels = np.asarray(source)
    if pixels.dtype.kind not in "buif":
        raise InputError(f"The array holds {pixels.dtype}; expected integers or floats.")
    if pixels.ndim == 3 and pixels.shape[0] == 1:
        pixels = pixels[0]
    if pixels.ndim != 2 and not (pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4):
        raise InputError(
            f"The array has shape {pixels.shape}; expected one film of (height, width) or "
            "(height, width, channels), not a volume or several frames."
        )
    check_size(*pixels.shape[:2])
    if pixels.dtype.kind == "f":
        extremes = np.array([pixels.min(), pixels.max()], dtype=np.float64)
        if not (np.abs(extremes) < LARGEST_VALUE).all():
            raise InputError(NOT_FINITE)
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] < 3:  # grey, with or without alpha
        return pixels[..., 0]
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32, copy=False)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


@dataclass(frozen=True)
class DeviceArray:
    """A view of a grey film in GPU memory."""

    pointer: int
    shape: tuple[int, int]
    strides: tuple[int, int]  # bytes
    dtype: np.dtype[Any]
    stream: int | None = None  # on which its producer may still be writing
    owner: Any = None  # keeps the memory alive

    @classmethod
    def of(cls, source: Any) -> "DeviceArray":
        interface = source.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        if len(shape) != 2 or dtype not in DEVICE_DTYPES or interface.get("mask") is not None:
            raise InputError(
                f"The GPU array is {dtype} of shape {shape}; expected unmasked (height, width) "
                f"of {', '.join(map(str, DEVICE_DTYPES))}."
            )
        height, width = map(int, shape)
        check_size(height, width)
        down, along = interface.get("strides") or (width * dtype.itemsize, dtype.itemsize)
        pointer, stream = int(interface["data"][0]), interface.get("stream")
        if any(value % dtype.itemsize for value in (pointer, down, along)):
            raise InputError(f"The GPU array is not aligned to its {dtype.itemsize}-byte pixels.")
        return cls(pointer, (height, width), (int(down), int(along)), dtype, stream, source)

    def rot90(self, quarter_turns: int) -> "DeviceArray":
        """The view that `np.rot90` would give."""
        view = self
        for _ in range(quarter_turns % 4):
            (height, width), (down, along) = view.shape, view.strides
            last_column = view.pointer + (width - 1) * along
            view = replace(view, pointer=last_column, shape=(width, height), strides=(-along, down))
        return view
