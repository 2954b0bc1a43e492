"""The PyTorch reference as a back end of `runtime.Analyzer`."""

import torch

from runtime.backends.base import HostBackend
from runtime.errors import BackendError
from runtime.geometry import Array
from train.checkpoint import Checkpoint
from train.decode import Detector


def use_cuda() -> None:
    """Call before any work on a GPU."""
    if not torch.cuda.is_available():
        raise BackendError(
            "PyTorch finds no CUDA device; it needs an NVIDIA driver and its CUDA build."
        )
    # cuDNN would otherwise round the inputs of FP32 convolutions to FP16's ten bits.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def has_bfloat16(device: str) -> bool:
    """In hardware. Emulated, it trains several times slower than FP32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported()


class TorchBackend(HostBackend):
    """Eager FP32 on the device that the network is on. `dense` runs the heads as the paper does."""

    def __init__(self, checkpoint: Checkpoint, dense: bool = False):
        self.info = checkpoint.info_at("fp32")
        self.detector = Detector(checkpoint.network, dense).eval()
        self.device = next(self.detector.parameters()).device
        self.name = f"PyTorch on {self.device.type}"

    def run(self, image: Array) -> Array:
        with torch.inference_mode():
            rows: Array = self.detector(torch.from_numpy(image).to(self.device)).cpu().numpy()
        return rows

    def close(self) -> None:
        """The network belongs to the checkpoint."""
