"""One small module for each way to run the network; `base.Backend` is their contract."""

import os
import re
from pathlib import Path

from ..errors import BackendError
from ..files import PathLike
from .base import Backend
from .engine_file import MAGIC
from .process import at_work
from .process import default_threads as default_threads

# ONNX Runtime's own builds report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MODELS = Path(__file__).parents[1] / "models"
SHIPPED_INT8, SHIPPED_FP16 = MODELS / "edge.int8.onnx", MODELS / "edge.fp16.onnx"
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


def parse_device(device: str | None) -> tuple[str | None, int | None]:
    """For example, "cuda:1" gives ("cuda", 1). Each part that is not named is None."""
    if device in (None, "cpu", "cuda"):
        return device, None
    if isinstance(device, str) and re.fullmatch(r"cuda:[0-9]{1,4}", device):
        return "cuda", int(device.removeprefix("cuda:"))
    raise BackendError(f"The device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'.")


@at_work()
def open_backend(model: PathLike | None, device: str | None, threads: int | None) -> Backend:
    kind, ordinal = parse_device(device)
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise BackendError(f"The thread count is {threads!r}; expected 1 or more.")
    shipped = SHIPPED_FP16 if kind == "cuda" else SHIPPED_INT8
    path = shipped if model is None else Path(model)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BackendError(f"The model {path} cannot be read: {error.strerror}.") from error
    if path.suffix.lower() == ".safetensors":
        raise BackendError(
            f"{path} is a checkpoint; make a model of it with "
            "`python -m export.onnx --ckpt FILE --out FILE`."
        )

    if content.startswith(MAGIC) or path.suffix.lower() in ENGINE_SUFFIXES:
        if kind == "cpu":
            raise BackendError(f"{path} is a TensorRT engine, which cannot run on the CPU.")
        from .tensorrt import TensorRTBackend

        return TensorRTBackend(path, ordinal)
    if kind == "cuda":
        from .onnx_cuda import OnnxCudaBackend

        return OnnxCudaBackend(content, ordinal)
    from .onnx import OnnxBackend

    return OnnxBackend(content, threads or default_threads())
