"""Every way to run a checkpoint, for the parity suite and the benchmarks.

torch loads only for those that need it, so that the others' start-up and memory can be measured.
"""

import importlib
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from runtime.backends import default_threads, open_backend
from runtime.backends.base import Backend, HostBackend
from runtime.backends.driver import Gpu
from runtime.backends.onnx import read_info
from runtime.backends.onnx_cuda import require_gpu_build
from runtime.backends.tensorrt import import_tensorrt, target_of
from runtime.errors import BackendError
from runtime.files import write_atomically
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

        graph = folder / f"{checkpoint.stem}.{self.precision}.onnx"
        if not graph.exists():
            from export.graph import to_onnx
            from train.checkpoint import Checkpoint

            write_atomically(graph, to_onnx(Checkpoint.load(checkpoint), self.precision))
        if self.form == "onnx":
            return graph

        from export.engine import build_engine

        engine = graph.with_suffix(".engine")
        if not engine.exists():
            built = build_engine(graph.read_bytes(), import_tensorrt(), folder / "timing-cache")
            write_atomically(engine, built.to_bytes())
        return engine


def _eager(path: Path, device: str, dense: bool) -> Backend:
    import torch

    from train.backend import TorchBackend, use_cuda
    from train.checkpoint import Checkpoint

    torch.set_num_threads(default_threads())
    if device == "cuda":
        use_cuda()
    checkpoint = Checkpoint.load(path)
    checkpoint.network.to(device)
    return TorchBackend(checkpoint, dense)


def _half(path: Path, device: str) -> Backend:
    from benchmarks.torch_backends import RoundedBackend, TorchCudaBackend
    from train.checkpoint import Checkpoint

    return (TorchCudaBackend if device == "cuda" else RoundedBackend)(Checkpoint.load(path))


def _tensorrt() -> None:
    with closing(Gpu()) as gpu:
        target_of(import_tensorrt(), gpu.architecture)


def _torch_cuda() -> None:
    from train.backend import use_cuda

    use_cuda()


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


# No closures, as a variant is sent to a process of its own.
_reference = partial(_eager, device="cpu", dense=False)
_dense_cpu, _dense_cuda = (partial(_eager, device=name, dense=True) for name in ("cpu", "cuda"))
_half_cpu, _half_cuda = (partial(_half, device=name) for name in ("cpu", "cuda"))
_cpu, _cuda = (partial(open_backend, device=name, threads=None) for name in ("cpu", "cuda"))

REFERENCE = Variant("PyTorch CPU FP32", "cpu", "fp32", "checkpoint", _reference)
ROUNDED = Variant("FP16 rounding on CPU", "cpu", "fp16", "checkpoint", _half_cpu)
BASELINES = {
    "cpu": Variant("baseline CPU", "cpu", "fp32", "checkpoint", _dense_cpu),
    "cuda": Variant("baseline CUDA", "cuda", "fp32", "checkpoint", _dense_cuda, _torch_cuda),
}
DEPLOYED = (
    Variant("ONNX Runtime CPU FP32", "cpu", "fp32", "onnx", _cpu),
    Variant("ONNX Runtime CPU FP16", "cpu", "fp16", "onnx", _cpu),
    Variant("ONNX Runtime CPU INT8", "cpu", "int8", "onnx", _cpu),
    Variant("OpenVINO CPU INT8", "cpu", "int8", "onnx", OpenVinoPeer, _openvino),
    Variant("PyTorch CUDA FP16", "cuda", "fp16", "checkpoint", _half_cuda, _torch_cuda),
    Variant("ONNX Runtime CUDA FP16", "cuda", "fp16", "onnx", _cuda, require_gpu_build),
    Variant("TensorRT FP16", "cuda", "fp16", "engine", _cuda, _tensorrt),
    Variant("TensorRT INT8", "cuda", "int8-trt", "engine", _cuda, _tensorrt),
)
COMPARED = (ROUNDED, *DEPLOYED)
VARIANTS = {variant.name: variant for variant in (REFERENCE, *BASELINES.values(), *COMPARED)}
