"""TensorRT and TensorRT-RTX engines."""

import importlib
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import BackendError
from .base import INPUT_NAME, OUTPUT_NAME
from .cuda import CudaBackend
from .engine_file import RTX_ARCHITECTURES, EngineFile, Target, refusal
from .model_info import ModelInfo

RTX = "tensorrt_rtx"
FLAVOURS = ("tensorrt", RTX)  # in order of preference
OLDEST = {"tensorrt": (10, 16), RTX: (1, 7)}  # 10.16 is JetPack 7.2's


def import_tensorrt(flavours: tuple[str, ...] = FLAVOURS) -> Any:
    for flavour in flavours:
        try:
            trt = importlib.import_module(flavour)
        except ImportError:
            continue
        if tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST[flavour]:
            oldest = ".".join(map(str, OLDEST[flavour]))
            raise BackendError(f"{flavour} is {trt.__version__}; vldet needs {oldest} or later.")
        return trt
    raise BackendError(
        f"{' or '.join(flavours)} is not installed; on Jetson use JetPack's TensorRT, and "
        "elsewhere install vldet's `tensorrt` or `rtx` extra."
    )


@cache  # TensorRT keeps the first logger that it is given for the life of the process
def logger_of(trt: Any) -> Any:
    """A logger that prints nothing, and keeps the last error for our own messages."""

    class LastError(trt.ILogger):  # type: ignore[misc]
        message = "it gave no reason"

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.message = message

    return LastError()


def target_of(trt: Any, architecture: int | None) -> Target:
    """Raises for a GPU that this TensorRT cannot use."""
    if trt.__name__ == RTX and architecture not in (None, *RTX_ARCHITECTURES):
        supported = ", ".join(f"{known / 10}" for known in RTX_ARCHITECTURES)
        raise BackendError(
            f"TensorRT-RTX supports compute capabilities {supported}, and this GPU has "
            f"{(architecture or 0) / 10}; install vldet's `tensorrt` extra, or on Jetson use "
            "JetPack's TensorRT, and build the engine with `python -m export.trt`."
        )
    return Target(trt.__name__, trt.__version__, architecture, platform.machine())


class TensorRTBackend(CudaBackend):
    def __init__(self, path: Path, ordinal: int | None = None):
        self._path = path
        self._file = EngineFile.read(path)
        try:
            self._trt = import_tensorrt((self._file.target.flavour,))
        except BackendError as error:
            raise refusal(path, f"needs {self._file.target}, which is not installed") from error
        super().__init__(ordinal, primary_context=False)
        self.name = f"{self._trt.__name__} {self._trt.__version__} on {self.gpu.name}"

    def load_network(self) -> ModelInfo:
        trt, built = self._trt, self._file.target
        here = target_of(trt, self.gpu.architecture)
        if not built.runs_on(here):
            raise refusal(self._path, f"was built by {built}, and this is {here}")
        self._runtime = trt.Runtime(logger_of(trt))
        self._engine = self._runtime.deserialize_cuda_engine(self._file.plan)
        if self._engine is None:
            raise refusal(self._path, f"was refused by TensorRT ({logger_of(trt).message})")
        self._execution = self._engine.create_execution_context()
        self._require(self._execution is not None, "create an execution context")
        return self._file.info

    def bind_network(self) -> None:
        for name, pointer, shape in (
            (INPUT_NAME, self.image, self.image_shape),
            (OUTPUT_NAME, self.rows, self.rows_shape),
        ):
            # TensorRT is given only an address, and would write past a buffer that is too small.
            if tuple(self._engine.get_tensor_shape(name)) != shape:
                raise refusal(self._path, f"has no {name} of shape {shape}")
            self._require(self._execution.set_tensor_address(name, pointer), f"bind {name}")

    def enqueue_network(self) -> None:
        self._require(self._execution.execute_async_v3(int(self.stream)), "run the engine")

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        if self._trt.__name__ == RTX and not self._execution.is_stream_capturable(int(self.stream)):
            return enqueue
        return super().record(enqueue)

    def unload_network(self) -> None:
        # In this order: each must outlive what it made.
        self._execution = self._engine = self._runtime = None

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise BackendError(f"TensorRT cannot {action}: {logger_of(self._trt).message}")
