"""Checkpoints: safetensors files that carry their own configuration."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from runtime.backends.model_info import METADATA_KEY, ModelInfo
from runtime.files import PathLike, write_atomically
from train.aasce import DataError
from train.calibrate import Ranges
from train.config import NetworkConfig
from train.network import VLDet

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    network: VLDet
    provenance: dict[str, Any]  # how it was trained; never a film's name
    ranges: Ranges = field(default_factory=dict)

    def info_at(self, precision: str) -> ModelInfo:
        config = self.network.config
        digest = hashlib.sha256()
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return ModelInfo(
            preset=config.preset,
            input_height=config.input_height,
            input_width=config.input_width,
            peaks=config.peaks,
            predicts_levels=config.predicts_levels,
            weights_id=digest.hexdigest()[:12],
            precision=precision,
            provenance=self.provenance,
        )

    def save(self, path: PathLike) -> None:
        """Kernels are stored in FP16. Biases and batch statistics, which are few, stay FP32."""
        tensors = {
            name: tensor.half() if tensor.ndim > 1 else tensor
            for name, tensor in self.network.state_dict().items()
        }
        header = {"network": asdict(self.network.config), "provenance": self.provenance}
        write_tensors(path, tensors, {**header, "ranges": self.ranges})

    @classmethod
    def load(cls, path: PathLike) -> "Checkpoint":
        tensors, header = read_tensors(path)
        try:
            network = VLDet(NetworkConfig.from_dict(header["network"]))
            network.load_state_dict(tensors)
        except (KeyError, TypeError, RuntimeError) as error:
            raise DataError(
                f"{path} holds no network that fits its configuration; a run's checkpoints are "
                "best.safetensors and last.safetensors."
            ) from error
        return cls(network.eval(), header["provenance"], header["ranges"])


def write_tensors(path: PathLike, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {METADATA_KEY: json.dumps({"format": CHECKPOINT_FORMAT, **header})}
    write_atomically(path, save(plain, metadata))


def read_tensors(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not Path(path).is_file():
        raise DataError(f"The checkpoint {path} does not exist.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise DataError(f"{path} is not a vldet checkpoint, or it is cut short.") from error
    if header["format"] > CHECKPOINT_FORMAT:
        raise DataError(f"{path} has format {header['format']}; upgrade vldet to read it.")
    return tensors, header
