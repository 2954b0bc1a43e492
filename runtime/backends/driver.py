"""The CUDA driver through cuda-bindings: checked calls, and the context to work in."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..errors import BackendError
from ..geometry import Array

FORKED = (
    "CUDA does not survive a fork; start this process with 'spawn', or open the analyzer only "
    "after forking."
)


class NoGpuError(BackendError):
    """The machine has no NVIDIA driver or no GPU, as opposed to one that fails."""


def bindings(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise BackendError(
            "The GPU back ends need cuda-bindings; install vldet's `cuda13` extra, or on Jetson "
            "its `jetson` extra."
        ) from error


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """A binding's value, if it has one. Each returns its status first."""
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:  # the library behind the binding did not load
        if function.__name__.startswith("nvrtc"):
            raise BackendError("NVRTC was not found; install vldet's `cuda13` extra.") from error
        raise NoGpuError(
            "No NVIDIA driver was found; install one, or use an ONNX model on the CPU."
        ) from error
    if status:
        if status.name in ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY"):
            raise NoGpuError(f"The NVIDIA driver finds no GPU ({status.name}).")
        if status.name == "CUDA_ERROR_NOT_INITIALIZED":  # as `Gpu` begins with cuInit
            raise BackendError(f"CUDA's {function.__name__} failed with {status.name}. {FORKED}")
        raise BackendError(f"CUDA's {function.__name__} failed with {status.name}.")
    return values[0] if values else None


def check_driver(driver: int, built_for: int) -> None:
    """Versions are 1000 * major + 10 * minor. Within a major version, either may be the newer."""
    if driver // 1000 < built_for // 1000:
        raise BackendError(
            f"The NVIDIA driver supports CUDA {driver // 1000}.{driver % 1000 // 10} and the "
            f"installed cuda-bindings need CUDA {built_for // 1000}; update the driver (CUDA 13 "
            "needs 580 or later), or on Jetson install JetPack 7.2 or later."
        )


class Gpu:
    """The calling thread's CUDA context if it is on the GPU asked for, or else that GPU's primary
    context. With no `ordinal`, the GPU is that of the thread's context, or the first.

    Libraries on CUDA's runtime API choose the `primary` context by themselves.
    """

    def __init__(self, ordinal: int | None = None, primary: bool = False):
        self.cuda = cuda = bindings("driver")
        check_driver(call(cuda.cuDriverGetVersion), cuda.CUDA_VERSION)
        call(cuda.cuInit, 0)
        self.context = call(cuda.cuCtxGetCurrent)
        in_use = int(call(cuda.cuCtxGetDevice)) if int(self.context) else None
        self.ordinal: int = (in_use or 0) if ordinal is None else ordinal
        if self.ordinal >= (count := call(cuda.cuDeviceGetCount)):
            raise BackendError(
                f"There is no cuda:{self.ordinal}; this process sees GPUs 0 to {count - 1}."
            )
        self.device = call(cuda.cuDeviceGet, self.ordinal)
        attributes = cuda.CUdevice_attribute
        major, minor = (
            call(cuda.cuDeviceGetAttribute, attribute, self.device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.architecture: int = 10 * major + minor
        self.name: str = call(cuda.cuDeviceGetName, 128, self.device).split(b"\0")[0].decode()
        self._retained = primary or in_use != self.ordinal
        if self._retained:
            self.context = call(cuda.cuDevicePrimaryCtxRetain, self.device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Work in this context on any thread, and leave the thread's own as it was."""
        call(self.cuda.cuCtxPushCurrent, self.context)
        try:
            yield
        finally:
            call(self.cuda.cuCtxPopCurrent)

    def new_stream(self, owner: ExitStack) -> Any:
        stream = call(
            self.cuda.cuStreamCreate, self.cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        )
        owner.callback(self.cuda.cuStreamDestroy, stream)
        return stream

    def allocate(self, size: int, owner: ExitStack) -> int:
        pointer = call(self.cuda.cuMemAlloc, size)
        owner.callback(self.cuda.cuMemFree, pointer)
        return int(pointer)

    def pin(self, size: int, owner: ExitStack) -> Array:
        """Bytes of host memory that the GPU can reach."""
        address = call(self.cuda.cuMemHostAlloc, size, self.cuda.CU_MEMHOSTALLOC_DEVICEMAP)
        owner.callback(self.cuda.cuMemFreeHost, address)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def close(self) -> None:
        if self._retained:
            self._retained = False
            call(self.cuda.cuDevicePrimaryCtxRelease, self.device)
