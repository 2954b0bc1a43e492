"""ONNX Runtime's CUDA provider, bound to the shared GPU buffers."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import onnxruntime

from ..errors import BackendError
from .base import INPUT_NAME, OUTPUT_NAME
from .cuda import CudaBackend, refuse_cpu_int8
from .model_info import ModelInfo
from .onnx import open_session, read_info

PROVIDER = "CUDAExecutionProvider"
SWAP = "`pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'`"


def require_gpu_build() -> None:
    builds = {"onnxruntime", "onnxruntime-gpu"}
    if all(any(metadata.distributions(name=name)) for name in builds):
        raise BackendError(f"onnxruntime and onnxruntime-gpu overwrite each other; run {SWAP}.")
    if PROVIDER not in onnxruntime.get_available_providers():
        raise BackendError(f"CUDA needs onnxruntime-gpu in the place of onnxruntime; run {SWAP}.")


@cache
def preload_libraries() -> str:
    """Load the CUDA and cuDNN that pip installed, which are on no search path. Returns the first
    complaint, which ONNX Runtime would print among the host's own output."""
    with redirect_stdout(io.StringIO()) as complaints:
        onnxruntime.preload_dlls()
    return complaints.getvalue().partition("\n")[0]


class OnnxCudaBackend(CudaBackend):
    _session: Any
    _binding: Any

    def __init__(self, model: bytes, ordinal: int | None = None):
        self._model = model
        refuse_cpu_int8(read_info(model))
        require_gpu_build()
        super().__init__(ordinal, primary_context=True)
        self.name = f"ONNX Runtime on {self.gpu.name}"

    def load_network(self) -> ModelInfo:
        complaint = preload_libraries()
        options = {
            "device_id": str(self.gpu.ordinal),
            "user_compute_stream": str(int(self.stream)),
            "use_tf32": "0",  # which would round the FP32 layers to FP16's ten bits
        }
        self._session, info = open_session(self._model, (PROVIDER, options), threads=1)
        if PROVIDER not in self._session.get_providers():
            raise BackendError(
                f"onnxruntime-gpu cannot start CUDA and would use the CPU; run {SWAP}. {complaint}"
            )
        return info

    def bind_network(self) -> None:
        self._binding = self._session.io_binding()
        place = ("cuda", self.gpu.ordinal, np.float32)
        self._binding.bind_input(INPUT_NAME, *place, self.image_shape, self.image)
        self._binding.bind_output(OUTPUT_NAME, *place, self.rows_shape, self.rows)

    def enqueue_network(self) -> None:
        try:
            self._session.run_with_iobinding(self._binding)
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise BackendError(f"ONNX Runtime failed: {error}") from error

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        return enqueue  # ONNX Runtime may keep some nodes on the host, which capture would miss

    def unload_network(self) -> None:
        self._binding = self._session = None
