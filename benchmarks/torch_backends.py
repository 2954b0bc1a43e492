"""The FP16 network in PyTorch: on a GPU, and imitated on the CPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from export.graph import half_precision_parts, lean_network
from runtime.backends.cuda import CudaBackend
from runtime.backends.model_info import ModelInfo
from runtime.errors import BackendError
from train.backend import TorchBackend, use_cuda
from train.checkpoint import Checkpoint
from train.decode import Detector

# These only pass values on, which are rounded already or by the block around them.
KEEP_VALUES = (nn.ReLU, nn.MaxPool2d, nn.Identity, nn.Sequential)


class RoundedBackend(TorchBackend):
    """Rounds weights and activations wherever the FP16 graph holds them in FP16.

    Sums within a layer are FP32, as on tensor cores. ONNX Runtime's CPU provider rounds weights
    only, and PyTorch's own FP16 convolutions are very slow on most CPUs.
    """

    def __init__(self, checkpoint: Checkpoint):
        network = lean_network(checkpoint, "fp16").float()
        super().__init__(Checkpoint(network, {}))
        self.info = checkpoint.info_at("fp16")
        self.name = "PyTorch on cpu, rounded to FP16"
        network.stem.register_forward_pre_hook(lambda _, inputs: _rounded(inputs[0]))
        for part in half_precision_parts(network):
            for layer in part.modules():
                if type(layer) not in KEEP_VALUES:
                    layer.register_forward_hook(lambda _, __, output: _rounded(output))


def _rounded(values: Tensor) -> Tensor:
    rounded = values.half().float()
    if not rounded.sum().isfinite():  # a later ReLU or comparison could hide it
        raise BackendError("An activation overflows FP16.")
    return rounded


class TorchCudaBackend(CudaBackend):
    """The engine's kernels, buffers and graph replay, with PyTorch in TensorRT's place."""

    _detector: Any
    _tensors: Any
    _graph: Any

    def __init__(self, checkpoint: Checkpoint):
        self._checkpoint = checkpoint
        super().__init__(ordinal=None, primary_context=True)
        self.name = f"PyTorch FP16 on {self.gpu.name}"

    def load_network(self) -> ModelInfo:
        use_cuda()
        self._device = torch.device("cuda", self.gpu.ordinal)
        self._torch_stream = torch.cuda.ExternalStream(int(self.stream), self._device)
        detector = Detector(lean_network(self._checkpoint, "fp16"))
        self._detector = detector.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.cuda.synchronize(self._device)
        return self._checkpoint.info_at("fp16")

    def bind_network(self) -> None:
        def view(pointer: int, shape: tuple[int, ...]) -> Tensor:
            interface = {"shape": shape, "typestr": "<f4", "data": (pointer, False), "version": 2}
            array = SimpleNamespace(__cuda_array_interface__=interface)
            return torch.as_tensor(array, device=self._device)

        self._tensors = view(self.image, self.image_shape), view(self.rows, self.rows_shape)

    def enqueue_network(self) -> None:
        image, rows = self._tensors
        with torch.no_grad(), torch.cuda.stream(self._torch_stream):
            rows.copy_(self._detector(image))

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """PyTorch's allocator serves only a capture that PyTorch began. Ours joins it, as the
        kernels and the copy go to the same stream."""
        self._graph = torch.cuda.CUDAGraph()
        stream = self._torch_stream
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            enqueue()

        def replay() -> None:
            with torch.cuda.stream(stream):
                self._graph.replay()

        return replay

    def unload_network(self) -> None:
        self._graph = self._tensors = self._detector = None
