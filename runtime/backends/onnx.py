"""ONNX Runtime on the CPU."""

from pathlib import Path
from typing import Any

import onnxruntime

from ..errors import BackendError
from ..geometry import Array
from .base import INPUT_NAME, HostBackend
from .model_info import METADATA_KEY, ModelInfo

CPU_PROVIDER = "CPUExecutionProvider"


def open_session(model: Path | bytes, provider: Any, threads: int) -> tuple[Any, ModelInfo]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised; nothing is printed
    # Idle workers would otherwise spin on cores that the device has other uses for.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error
    metadata = session.get_modelmeta().custom_metadata_map
    return session, ModelInfo.from_json(metadata.get(METADATA_KEY))


def read_info(model: Path | bytes) -> ModelInfo:
    return open_session(model, CPU_PROVIDER, threads=1)[1]


class OnnxBackend(HostBackend):
    name = "ONNX Runtime on cpu"

    def __init__(self, model: Path | bytes, threads: int):
        self._session, self.info = open_session(model, CPU_PROVIDER, threads)

    def run(self, image: Array) -> Array:
        try:
            rows: Array = self._session.run(None, {INPUT_NAME: image})[0]
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        return rows

    def close(self) -> None:
        self._session = None
