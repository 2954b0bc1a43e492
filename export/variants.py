"""Every way to run a checkpoint, for the parity suite and the benchmarks.

torch loads only for those that need it, so that the others' start-up and memory can be measured.
"""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime.backends import default_threads, open_backend
from runtime.backends.base import Backend, HostBackend
from runtime.backends.driver import Gpu
from runtime.backends.onnx import read_info
from runtime.backends.onnx_cuda import require_gpu_build
from runtime.backends.tensorrt import import_tensorrt
from runtime.errors import BackendError
from runtime.geometry import Array


@dataclass(frozen=True)
class Variant:
    name: str
    device: str
    precision: str
    form: str  # of the file that it opens: "checkpoint", "onnx" or "engine"
    open: Callable[[Path], Backend]
    requires: Callable[[], object] | None = None

    def why_absent(self) -> str | None:
        """What this machine lacks to run it. Any other failure is a fault, not an absence."""
        try:
            if self.device == "cuda":
                Gpu().close()
            if self.requires:
                self.requires()
        except BackendError as error:
            return str(error)
        return None

    def build(self, checkpoint: Path, folder: Path) -> Path:
        """The file to open, made in `folder`."""
        if self.form == "checkpoint":
            return checkpoint

        from export.graph import to_onnx
        from train.checkpoint import Checkpoint

        graph = folder / f"{checkpoint.stem}.{self.precision}.onnx"
        if not graph.exists():
            graph.write_bytes(to_onnx(Checkpoint.load(checkpoint), self.precision))
        if self.form == "onnx":
            return graph

        from export.engine import build_engine

        engine = graph.with_suffix(".engine")
        if not engine.exists():
            built = build_engine(graph.read_bytes(), import_tensorrt(), folder / "timing-cache")
            engine.write_bytes(built.to_bytes())
        return engine


def _eager(device: str, dense: bool) -> Callable[[Path], Backend]:
    def open_eager(path: Path) -> Backend:
        import torch

        from train.backend import TorchBackend
        from train.checkpoint import Checkpoint

        torch.set_num_threads(default_threads())
        checkpoint = Checkpoint.load(path)
        checkpoint.network.to(device)
        return TorchBackend(checkpoint, dense)

    return open_eager


def _half(device: str) -> Callable[[Path], Backend]:
    def open_half(path: Path) -> Backend:
        from export.torch_backends import RoundedBackend, TorchCudaBackend
        from train.checkpoint import Checkpoint

        return (TorchCudaBackend if device == "cuda" else RoundedBackend)(Checkpoint.load(path))

    return open_half


def _shipped(device: str) -> Callable[[Path], Backend]:
    return lambda path: open_backend(path, device, None)


def _torch_cuda() -> None:
    from train.backend import require_cuda

    require_cuda()


def _openvino() -> Any:
    # Its model converter reports to Intel as it loads; this keeps it from loading.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise BackendError("openvino is not installed.") from error


class OpenVinoPeer(HostBackend):
    """Timed beside ONNX Runtime on the same graph. It is no part of the runtime."""

    name = "OpenVINO on cpu"

    def __init__(self, path: Path):
        self.info = read_info(path)
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": default_threads()}
        self._model: Any = _openvino().Core().compile_model(path, "CPU", settings)

    def run(self, image: Array) -> Array:
        return self._model(image)[0]

    def close(self) -> None:
        self._model = None


REFERENCE = Variant("PyTorch CPU FP32", "cpu", "fp32", "checkpoint", _eager("cpu", dense=False))
ROUNDED = Variant("FP16 rounding on CPU", "cpu", "fp16", "checkpoint", _half("cpu"))
BASELINES = {
    "cpu": Variant("baseline CPU", "cpu", "fp32", "checkpoint", _eager("cpu", True)),
    "cuda": Variant(
        "baseline CUDA", "cuda", "fp32", "checkpoint", _eager("cuda", True), _torch_cuda
    ),
}
DEPLOYED = (
    Variant("ONNX Runtime CPU FP32", "cpu", "fp32", "onnx", _shipped("cpu")),
    Variant("ONNX Runtime CPU FP16", "cpu", "fp16", "onnx", _shipped("cpu")),
    Variant("ONNX Runtime CPU INT8", "cpu", "int8", "onnx", _shipped("cpu")),
    Variant("OpenVINO CPU INT8", "cpu", "int8", "onnx", OpenVinoPeer, _openvino),
    Variant("PyTorch CUDA FP16", "cuda", "fp16", "checkpoint", _half("cuda"), _torch_cuda),
    Variant("ONNX Runtime CUDA FP16", "cuda", "fp16", "onnx", _shipped("cuda"), require_gpu_build),
    Variant("TensorRT FP16", "cuda", "fp16", "engine", _shipped("cuda"), import_tensorrt),
    Variant("TensorRT INT8", "cuda", "int8-trt", "engine", _shipped("cuda"), import_tensorrt),
)
COMPARED = (ROUNDED, *DEPLOYED)
VARIANTS = {variant.name: variant for variant in (REFERENCE, *BASELINES.values(), *COMPARED)}
