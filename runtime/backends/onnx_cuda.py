"""ONNX Runtime's CUDA provider, bound to the shared GPU buffers."""

from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..errors import BackendError
from .base import INPUT_NAME, OUTPUT_NAME
from .cuda import CudaBackend, refuse_cpu_int8
from .model_info import ModelInfo
from .onnx import open_session, read_info

PROVIDER = "CUDAExecutionProvider"
SWAP = "`pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu`"


def require_gpu_build() -> None:
    builds = {"onnxruntime", "onnxruntime-gpu"}
    if all(any(metadata.distributions(name=name)) for name in builds):
        raise BackendError(f"onnxruntime and onnxruntime-gpu overwrite each other; run {SWAP}.")
    if PROVIDER not in onnxruntime.get_available_providers():
        raise BackendError(f"CUDA needs onnxruntime-gpu in the place of onnxruntime; run {SWAP}.")


class OnnxCudaBackend(CudaBackend):
    replays_graph = False  # ONNX Runtime may keep some nodes on the host, which capture would miss
    _session: Any
    _binding: Any

    def __init__(self, path: Path):
        self._path = path
        refuse_cpu_int8(read_info(path))
        require_gpu_build()
        super().__init__(primary_context=True)
        self.name = f"ONNX Runtime on {self.gpu.name}"

    def load_network(self) -> ModelInfo:
        options = {
            "device_id": str(int(self.gpu.device)),
            "user_compute_stream": str(int(self.stream)),
            "use_tf32": "0",  # which would round the FP32 layers to FP16's ten bits
        }
        self._session, info = open_session(self._path, (PROVIDER, options), threads=1)
        if PROVIDER not in self._session.get_providers():
            raise BackendError(
                "onnxruntime-gpu cannot start CUDA and would use the CPU; install the CUDA and "
                "cuDNN versions that it was built for."
            )
        return info

    def bind_network(self) -> None:
        self._binding = self._session.io_binding()
        place = ("cuda", int(self.gpu.device), np.float32)
        self._binding.bind_input(INPUT_NAME, *place, self.image_shape, self.image)
        self._binding.bind_output(OUTPUT_NAME, *place, self.rows_shape, self.rows)

    def enqueue_network(self) -> None:
        try:
            self._session.run_with_iobinding(self._binding)
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise BackendError(f"ONNX Runtime failed: {error}") from error

    def unload_network(self) -> None:
        self._binding = self._session = None
