"""ONNX Runtime on the CPU."""

import threading
from pathlib import Path
from typing import Any

import onnxruntime

from ..errors import BackendError
from ..geometry import Array
from .base import CLOSED, INPUT_NAME, HostBackend
from .model_info import METADATA_KEY, ModelInfo
from .process import abandon, after_fork
from .seal import check_seal

CPU_PROVIDER = "CPUExecutionProvider"


def _content(model: Path | bytes) -> bytes:
    return model if isinstance(model, bytes) else model.read_bytes()


def open_session(model: bytes, provider: Any, threads: int) -> tuple[Any, ModelInfo]:
    check_seal(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised; nothing is printed
    # Idle workers would otherwise spin on cores that the device has other uses for.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
        metadata = session.get_modelmeta().custom_metadata_map
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise BackendError(f"ONNX Runtime cannot load the model: {error}") from error
    return session, ModelInfo.from_json(metadata.get(METADATA_KEY))


def read_info(model: Path | bytes) -> ModelInfo:
    return open_session(_content(model), CPU_PROVIDER, threads=1)[1]


class OnnxBackend(HostBackend):
    name = "ONNX Runtime on cpu"

    def __init__(self, model: Path | bytes, threads: int):
        self._model, self._threads, self._lock = _content(model), threads, threading.Lock()
        self._session, self.info = open_session(self._model, CPU_PROVIDER, threads)
        after_fork(self, OnnxBackend._leave_to_parent)

    def run(self, image: Array) -> Array:
        with self._lock:
            if not self._model:
                raise BackendError(CLOSED)
            if self._session is None:
                self._session, _ = open_session(self._model, CPU_PROVIDER, self._threads)
            session = self._session
        try:
            rows: Array = session.run(None, {INPUT_NAME: image})[0]
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error
        return rows

    def _leave_to_parent(self) -> None:
        """The session's threads did not come along, so a child that measures opens its own."""
        abandon(self._session)
        self._session, self._lock = None, threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._session, self._model = None, b""
