"""Getting a film's pixels to where the kernels can read them."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from ..errors import BackendError
from ..geometry import Array
from ..read.arrays import DEVICE_DTYPES, DeviceArray
from .driver import Gpu, call

SMALLEST_BUFFER = 8 << 20  # bytes: 4 megapixels of 16 bits


class FilmBuffer:
    """Room for one film on the GPU. It has its own stream, so that one film goes up while the
    network looks at another. It only grows, and by steps, so the steady state allocates nothing."""

    def __init__(self, gpu: Gpu):
        self._gpu, self._owned = gpu, ExitStack()
        self._staging: Array = np.empty(0, np.uint8)

    def _reserve(self, size: int) -> None:
        if size > len(self._staging):
            self.close()
            capacity = max(1 << (size - 1).bit_length(), SMALLEST_BUFFER)
            self._stream = self._gpu.new_stream(self._owned)
            self._pointer = self._gpu.allocate(capacity, self._owned)
            self._staging = self._gpu.pin(capacity, self._owned)

    def upload(self, pixels: Array) -> DeviceArray:
        dtype: np.dtype[Any] = pixels.dtype if pixels.dtype in DEVICE_DTYPES else np.dtype("f4")
        size = pixels.size * dtype.itemsize
        self._reserve(size)
        # Laid out as the source is, a turned or mirrored film is copied as quickly as any other.
        staged = self._staging[:size].view(dtype)
        down, along = pixels.strides
        by_columns = abs(down) < abs(along)
        staged = staged.reshape(pixels.shape, order="F" if by_columns else "C")
        staged = staged[:: -1 if down < 0 else 1, :: -1 if along < 0 else 1]
        np.copyto(staged, pixels, casting="unsafe")

        cuda, start = self._gpu.cuda, self._staging.ctypes.data
        call(cuda.cuMemcpyHtoDAsync, self._pointer, start, size, self._stream)
        call(cuda.cuStreamSynchronize, self._stream)
        corner = self._pointer + staged.ctypes.data - start
        return DeviceArray(corner, staged.shape, staged.strides, dtype)  # type: ignore[arg-type]

    def close(self) -> None:
        self._staging = np.empty(0, np.uint8)
        self._owned.close()


def adopt(pixels: DeviceArray, gpu: Gpu) -> DeviceArray:
    """Check that a GPU array can be read in place, and wait for its producer."""
    cuda, attributes = gpu.cuda, gpu.cuda.CUpointer_attribute
    wanted = [
        attributes.CU_POINTER_ATTRIBUTE_CONTEXT,
        attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    ]
    context, ordinal = call(cuda.cuPointerGetAttributes, len(wanted), wanted, pixels.pointer)
    # Memory from a stream-ordered pool belongs to no context.
    if int(context) not in (0, int(gpu.context)) or ordinal != gpu.ordinal:
        raise BackendError(
            "The GPU array belongs to another CUDA context or device than the analyzer, which is "
            f"on cuda:{gpu.ordinal}; name the array's GPU as `device`, or create the analyzer "
            "while the array's context is current."
        )
    if pixels.stream:
        call(cuda.cuStreamSynchronize, pixels.stream)
    else:  # torch names no stream, and pycuda often none, though work may be pending
        call(cuda.cuCtxSynchronize)
    return pixels
