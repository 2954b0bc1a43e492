"""What the GPU back ends share: the network's buffers, the kernels and the CUDA graph."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from ..errors import BackendError, InputError
from ..geometry import Array, Box
from ..read.arrays import NOT_FINITE, DeviceArray
from ..read.film import Film
from . import kernels
from .base import CLOSED, Backend, Look
from .candidates import CANDIDATE_COLUMNS
from .driver import FORKED, Gpu, call
from .model_info import ModelInfo
from .process import abandon, after_fork, at_work
from .upload import FilmBuffer, adopt

BLOCK_THREADS = 128


def refuse_cpu_int8(info: ModelInfo) -> None:
    if info.precision == "int8":
        raise BackendError(
            "This INT8 graph is for CPUs; on a GPU use the FP16 graph, or build an INT8 engine "
            "with `python -m export.trt --ckpt FILE --precision int8`."
        )


class CudaBackend(Backend):
    """A subclass loads a network and enqueues it, from `image` to `rows`, on `stream`.

    Only single looks take turns. Each open film has a buffer of its own, so while one thread's
    look runs, others read, upload and measure theirs.
    """

    def __init__(self, ordinal: int | None, primary_context: bool):
        self._resources = ExitStack()
        self._network_lock = threading.Lock()
        self._films = threading.Condition()  # guards the three below
        self._open_films = 0
        self._spare_buffers: list[FilmBuffer] = []
        self._refusal: str | None = None  # why no more films are taken
        self.gpu = Gpu(ordinal, primary_context)
        self._cuda = self.gpu.cuda
        after_fork(self, CudaBackend._leave_to_parent)
        try:
            with self.gpu.current():
                self.stream = self.gpu.new_stream(self._resources)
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

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to enqueue the same work on `stream`: as one CUDA graph."""
        cuda = self._cuda
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(cuda.cuStreamBeginCapture, self.stream, mode)
        try:
            enqueue()
        finally:
            graph = call(cuda.cuStreamEndCapture, self.stream)
            self._resources.callback(cuda.cuGraphDestroy, graph)
        executable = call(cuda.cuGraphInstantiate, graph, 0)
        self._resources.callback(cuda.cuGraphExecDestroy, executable)
        return partial(call, cuda.cuGraphLaunch, executable, self.stream)

    def _prepare(self) -> None:
        cuda, gpu, resources = self._cuda, self.gpu, self._resources
        height, width = self.info.input_size
        cubin = kernels.compile_kernels((height, width), gpu.architecture)
        module = call(cuda.cuModuleLoadData, cubin)
        resources.callback(cuda.cuModuleUnload, module)
        self._functions = {
            name: call(cuda.cuModuleGetFunction, module, name.encode())
            for name in kernels.KERNEL_NAMES
        }
        self.image_shape = (1, 1, height, width)
        self.rows_shape = (self.info.rows, CANDIDATE_COLUMNS)
        row_bytes = 4 * self.info.rows * CANDIDATE_COLUMNS
        self.image = gpu.allocate(4 * height * width, resources)
        self.rows = gpu.allocate(row_bytes, resources)
        self._scratch = gpu.allocate(kernels.SCRATCH_BYTES, resources)
        self._host_rows = gpu.pin(row_bytes, resources).view(np.float32).reshape(self.rows_shape)
        # The kernel writes this flag straight into host memory.
        self._not_finite = gpu.pin(4, resources).view(np.int32)
        self._flag = int(call(cuda.cuMemHostGetDevicePointer, self._not_finite.ctypes.data, 0))

        self.bind_network()
        call(cuda.cuMemsetD32Async, self.image, 0, height * width, self.stream)
        for _ in range(2):  # libraries allocate and tune on their first runs, which capture forbids
            self._enqueue_all()
            call(cuda.cuStreamSynchronize, self.stream)
        self._replay = self.record(self._enqueue_all)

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

    @contextmanager
    def open(self, film: Film) -> Iterator[Look]:
        with at_work(), self._film_buffer() as buffer, self.gpu.current():
            pixels = buffer.upload(film.pixels) if film.on_host else adopt(film.pixels, self.gpu)
            yield partial(self._look, pixels, film.inverted)

    @contextmanager
    def _film_buffer(self) -> Iterator[FilmBuffer]:
        with self._films:
            if self._refusal:
                raise BackendError(self._refusal)
            self._open_films += 1
            buffer = self._spare_buffers.pop() if self._spare_buffers else FilmBuffer(self.gpu)
        try:
            yield buffer
        finally:
            with self._films:
                self._open_films -= 1
                self._spare_buffers.append(buffer)
                self._films.notify_all()

    def _look(self, pixels: DeviceArray, inverted: bool, box: Box, rough: bool = False) -> Array:
        size = self.info.input_size
        shrink = kernels.shrink_launch(pixels, box, size, inverted, rough, self.image, self._flag)
        with self._network_lock:
            self._not_finite[0] = 0
            try:
                self._launch(shrink)
                self._replay()
            finally:  # even after Ctrl-C, nothing may still be reading the film
                call(self._cuda.cuStreamSynchronize, self.stream)
            if self._not_finite[0]:
                raise InputError(NOT_FINITE)
            return self._host_rows.copy()

    def _leave_to_parent(self) -> None:
        abandon(self)
        self._films = threading.Condition()
        self._refusal = self._refusal or FORKED

    def close(self) -> None:
        """Waits for the films that are open."""
        with at_work(), self._films:
            if self._refusal:
                return
            self._refusal = CLOSED
            self._films.wait_for(lambda: not self._open_films)
            with self.gpu.current():
                for buffer in self._spare_buffers:
                    buffer.close()
                self._resources.close()
            self.gpu.close()
