"""One small module for each way to run the network; `base.Backend` is their contract."""

import os
from pathlib import Path

from ..errors import BackendError
from ..files import PathLike
from .base import Backend
from .engine_file import MAGIC

# ONNX Runtime's own builds report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MODELS = Path(__file__).parents[1] / "models"
SHIPPED_INT8, SHIPPED_FP16 = MODELS / "edge.int8.onnx", MODELS / "edge.fp16.onnx"
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
MOST_DEFAULT_THREADS = 8


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_THREADS)


def _starts_with(path: Path, magic: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(magic)) == magic
    except OSError as error:
        raise BackendError(f"The model {path} cannot be read: {error.strerror}.") from error


def open_backend(model: PathLike | None, device: str | None, threads: int | None) -> Backend:
    if device not in (None, "cpu", "cuda"):
        raise BackendError(f"The device is {device!r}; expected 'cpu' or 'cuda'.")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise BackendError(f"The thread count is {threads!r}; expected 1 or more.")
    shipped = SHIPPED_FP16 if device == "cuda" else SHIPPED_INT8
    path = shipped if model is None else Path(model)
    is_engine = _starts_with(path, MAGIC) or path.suffix.lower() in ENGINE_SUFFIXES
    if path.suffix.lower() == ".safetensors":
        raise BackendError(
            f"{path} is a checkpoint; make a model of it with "
            "`python -m export.onnx --ckpt FILE --out FILE`."
        )

    if is_engine:
        if device == "cpu":
            raise BackendError(f"{path} is a TensorRT engine, which cannot run on the CPU.")
        from .tensorrt import TensorRTBackend

        return TensorRTBackend(path)
    if device == "cuda":
        from .onnx_cuda import OnnxCudaBackend

        return OnnxCudaBackend(path)
    from .onnx import OnnxBackend

    return OnnxBackend(path, threads or default_threads())
