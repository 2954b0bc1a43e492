"""What the GPU back ends share: buffers, the upload, the kernels and the CUDA graph."""

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..errors import BackendError, InputError
from ..geometry import Array, Box
from ..read.arrays import DEVICE_DTYPES, NOT_FINITE, DeviceArray
from ..read.film import Film
from . import kernels
from .base import Backend, Look
from .candidates import CANDIDATE_COLUMNS
from .driver import Gpu, call
from .model_info import ModelInfo

BLOCK_THREADS = 128
SMALLEST_FILM_BUFFER = 32 << 20  # bytes: 16 megapixels of 16 bits


def refuse_cpu_int8(info: ModelInfo) -> None:
    if info.precision == "int8":
        raise BackendError(
            "This INT8 graph is for CPUs; on a GPU use the FP16 graph, or build an INT8 engine "
            "with `python -m export.trt --ckpt FILE --precision int8`."
        )


class CudaBackend(Backend):
    """A subclass loads a network and enqueues it, from `image` to `rows`, on `stream`.

    Films take turns, as they share the buffers.
    """

    replays_graph = True

    def __init__(self, primary_context: bool):
        self._lock = threading.Lock()
        self._closed = False
        self._resources, self._film_buffers = ExitStack(), ExitStack()
        self._staging: Array = np.empty(0, np.uint8)
        self._film_pointer = 0
        self.gpu = Gpu(primary_context)
        self._cuda = cuda = self.gpu.cuda
        try:
            with self.gpu.current():
                flags = cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value
                self.stream = call(cuda.cuStreamCreate, flags)
                self._resources.callback(cuda.cuStreamDestroy, self.stream)
                self._resources.callback(self.unload_network)
                self.info = self.load_network()
                self._prepare()
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def load_network(self) -> ModelInfo: ...

    @abstractmethod
    def bind_network(self) -> None:
        """Point the network at the float32 device buffers `image` and `rows`."""

    @abstractmethod
    def enqueue_network(self) -> None: ...

    @abstractmethod
    def unload_network(self) -> None:
        """Also called after a `load_network` that failed."""

    def _prepare(self) -> None:
        cuda, resources, (height, width) = self._cuda, self._resources, self.info.input_size
        cubin = kernels.compile_kernels(self.info.input_size, self.gpu.architecture)
        module = call(cuda.cuModuleLoadData, cubin)
        resources.callback(cuda.cuModuleUnload, module)
        self._functions = {
            name: call(cuda.cuModuleGetFunction, module, name.encode())
            for name in kernels.KERNEL_NAMES
        }
        self.image_shape, self.rows_shape = (
            (1, 1, height, width),
            (self.info.rows, CANDIDATE_COLUMNS),
        )
        row_bytes = 4 * self.info.rows * CANDIDATE_COLUMNS
        self.image = self._allocate(4 * height * width, resources)
        self.rows = self._allocate(row_bytes, resources)
        self._scratch = self._allocate(kernels.SCRATCH_BYTES, resources)
        self._host_rows = self._pin(row_bytes, resources).view(np.float32).reshape(self.rows_shape)
        # The kernel writes this flag straight into host memory.
        self._not_finite = self._pin(4, resources).view(np.int32)
        self._flag = int(call(cuda.cuMemHostGetDevicePointer, self._not_finite.ctypes.data, 0))
        self._reserve(SMALLEST_FILM_BUFFER)

        self.bind_network()
        call(cuda.cuMemsetD32Async, self.image, 0, height * width, self.stream)
        for _ in range(2):  # libraries allocate and tune on their first runs, which capture forbids
            self._enqueue_all()
            self.synchronise()
        if self.replays_graph:
            mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
            call(cuda.cuStreamBeginCapture, self.stream, mode)
            try:
                self._enqueue_all()
            finally:
                graph = call(cuda.cuStreamEndCapture, self.stream)
                resources.callback(cuda.cuGraphDestroy, graph)
            self._graph = call(cuda.cuGraphInstantiate, graph, 0)
            resources.callback(cuda.cuGraphExecDestroy, self._graph)

    def _allocate(self, size: int, owner: ExitStack) -> int:
        pointer = call(self._cuda.cuMemAlloc, size)
        owner.callback(self._cuda.cuMemFree, pointer)
        return int(pointer)

    def _pin(self, size: int, owner: ExitStack) -> Array:
        address = call(self._cuda.cuMemHostAlloc, size, self._cuda.CU_MEMHOSTALLOC_DEVICEMAP)
        owner.callback(self._cuda.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def _reserve(self, size: int) -> None:
        """Film buffers only grow, and by steps, so the steady state allocates nothing."""
        if size > len(self._staging):
            self._staging = np.empty(0, np.uint8)
            self._film_buffers.close()
            capacity = 1 << (size - 1).bit_length()
            self._film_pointer = self._allocate(capacity, self._film_buffers)
            self._staging = self._pin(capacity, self._film_buffers)

    def _launch(self, launch: kernels.Launch) -> None:
        grid, block = (-(-launch.threads // BLOCK_THREADS), 1, 1), (BLOCK_THREADS, 1, 1)
        function, arguments = self._functions[launch.kernel], (launch.values, launch.types)
        call(self._cuda.cuLaunchKernel, function, *grid, *block, 0, self.stream, arguments, 0)

    def _enqueue_all(self) -> None:
        for launch in kernels.normalise_launches(self.info.input_size, self.image, self._scratch):
            self._launch(launch)
        self.enqueue_network()
        host = self._host_rows
        call(self._cuda.cuMemcpyDtoHAsync, host.ctypes.data, self.rows, host.nbytes, self.stream)

    def synchronise(self) -> None:
        call(self._cuda.cuStreamSynchronize, self.stream)

    @contextmanager
    def open(self, film: Film) -> Iterator[Look]:
        with self._lock:
            if self._closed:
                raise BackendError("The analyzer is closed.")
            with self.gpu.current():
                pixels = self._upload(film.pixels) if film.on_host else self._adopt(film.pixels)
                yield lambda box, rough=False: self._look(pixels, box, film.inverted, rough)

    def _upload(self, pixels: Array) -> DeviceArray:
        dtype: np.dtype[Any] = (
            pixels.dtype if pixels.dtype in DEVICE_DTYPES else np.dtype("float32")
        )
        size = pixels.size * dtype.itemsize
        self._reserve(size)
        staged = self._staging[:size].view(dtype).reshape(pixels.shape)
        np.copyto(staged, pixels, casting="unsafe")
        call(
            self._cuda.cuMemcpyHtoDAsync, self._film_pointer, staged.ctypes.data, size, self.stream
        )
        self.synchronise()
        height, width = pixels.shape
        strides = (width * dtype.itemsize, dtype.itemsize)
        return DeviceArray(self._film_pointer, (height, width), strides, dtype)

    def _adopt(self, pixels: DeviceArray) -> DeviceArray:
        """Check that a GPU array can be read in place, and wait for its producer."""
        cuda, attributes = self._cuda, self._cuda.CUpointer_attribute
        wanted = [
            attributes.CU_POINTER_ATTRIBUTE_CONTEXT,
            attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ]
        context, device = call(cuda.cuPointerGetAttributes, len(wanted), wanted, pixels.pointer)
        # Memory from a stream-ordered pool belongs to no context.
        if int(context) not in (0, int(self.gpu.context)) or device != int(self.gpu.device):
            raise BackendError(
                "The GPU array belongs to another CUDA context or device than the analyzer; "
                "create the analyzer while the array's context is current."
            )
        if pixels.stream:
            call(cuda.cuStreamSynchronize, pixels.stream)
        else:  # torch names no stream, and pycuda often none, though work may be pending
            call(cuda.cuCtxSynchronize)
        return pixels

    def _look(self, pixels: DeviceArray, box: Box, inverted: bool, rough: bool) -> Array:
        self._not_finite[0] = 0
        size = self.info.input_size
        self._launch(
            kernels.shrink_launch(pixels, box, size, inverted, rough, self.image, self._flag)
        )
        if self.replays_graph:
            call(self._cuda.cuGraphLaunch, self._graph, self.stream)
        else:
            self._enqueue_all()
        self.synchronise()
        if self._not_finite[0]:
            raise InputError(NOT_FINITE)
        return self._host_rows.copy()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                with self.gpu.current():
                    self._film_buffers.close()
                    self._resources.close()
                self.gpu.close()
