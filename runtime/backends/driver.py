"""The CUDA driver through cuda-bindings: checked calls, and the context to work in."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import BackendError


def bindings(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise BackendError(
            "The GPU back ends need cuda-bindings; install vldet's `cuda12` or `cuda13` extra."
        ) from error


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """A binding's value, if it has one. Each returns its status first."""
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:  # the library behind the binding did not load
        if function.__name__.startswith("nvrtc"):
            missing = "NVRTC was not found; install vldet's `cuda12` or `cuda13` extra."
        else:
            missing = "No NVIDIA driver was found; install one, or use an ONNX model on the CPU."
        raise BackendError(missing) from error
    if status:
        raise BackendError(f"CUDA's {function.__name__} failed with {status.name}.")
    return values[0] if values else None


class Gpu:
    """The calling thread's CUDA context or, if it has none, the first GPU's primary context.

    Libraries on CUDA's runtime API choose the `primary` context by themselves, so with them that
    one is taken, on the calling thread's device.
    """

    def __init__(self, primary: bool = False):
        self.cuda = cuda = bindings("driver")
        call(cuda.cuInit, 0)
        self.context = call(cuda.cuCtxGetCurrent)
        has_context = bool(int(self.context))
        self.device = call(cuda.cuCtxGetDevice) if has_context else call(cuda.cuDeviceGet, 0)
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
        self._retained = primary or not has_context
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

    def close(self) -> None:
        if self._retained:
            self._retained = False
            call(self.cuda.cuDevicePrimaryCtxRelease, self.device)
