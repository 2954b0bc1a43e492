"""Checkpoints: safetensors files that carry their own configuration."""

import copy
import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from runtime.backends.model_info import METADATA_KEY, ModelInfo
from runtime.files import PathLike, write_atomically
from train.calibrate import Ranges
from train.config import NetworkConfig
from train.errors import DataError
from train.network import VLDet

CHECKPOINT_FORMAT = 2
DIGEST_KEY = "sha256"


@dataclass(frozen=True)
class Checkpoint:
    network: VLDet
    provenance: dict[str, Any]  # how it was trained; never a film's name
    ranges: Ranges = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)  # fields of `ModelInfo`, if fitted

    def info_at(self, precision: str) -> ModelInfo:
        config = self.network.config
        return ModelInfo(
            preset=config.preset,
            input_height=config.input_height,
            input_width=config.input_width,
            peaks=config.peaks,
            predicts_levels=config.predicts_levels,
            describes_film=config.describes_film,
            weights_id=_digest(self.network.state_dict())[:12],
            precision=precision,
            provenance=self.provenance,
            **cast(dict[str, Any], self.thresholds),
        )

    def save(self, path: PathLike) -> None:
        header = {"network": asdict(self.network.config), "provenance": self.provenance}
        header |= {"ranges": self.ranges, "thresholds": self.thresholds}
        write_tensors(path, self._stored_tensors(), header)

    def as_stored(self) -> Self:
        """A copy with the weights that saving and loading would give."""
        network = copy.deepcopy(self.network)
        network.load_state_dict(self._stored_tensors())
        return replace(self, network=network)

    def _stored_tensors(self) -> dict[str, Tensor]:
        """Kernels are stored in FP16. Biases and batch statistics, which are few, stay FP32."""
        return {
            name: tensor.half() if tensor.ndim > 1 else tensor
            for name, tensor in self.network.state_dict().items()
        }

    @classmethod
    def load(cls, path: PathLike) -> Self:
        tensors, header = read_tensors(path)
        try:
            network = VLDet(NetworkConfig.from_dict(header["network"]))
            network.load_state_dict(tensors)
        except (KeyError, TypeError, RuntimeError) as error:
            raise DataError(
                f"{path} holds no network that fits its configuration; a run's checkpoints are "
                "best.safetensors and last.safetensors."
            ) from error
        return cls(
            network.eval(), header["provenance"], header["ranges"], header.get("thresholds", {})
        )


def write_tensors(path: PathLike, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format": CHECKPOINT_FORMAT, **header})
    metadata = {METADATA_KEY: text, DIGEST_KEY: _digest(plain, text)}
    write_atomically(path, save(plain, metadata))


def read_tensors(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not Path(path).is_file():
        raise DataError(f"The checkpoint {path} does not exist.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            header = json.loads(metadata[METADATA_KEY])
            version = int(header["format"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is not a vldet checkpoint, or it is cut short.") from error
    if version > CHECKPOINT_FORMAT:
        raise DataError(f"{path} has format {version}; upgrade vldet to read it.")
    # Format 1 has no digest.
    if version > 1 and metadata.get(DIGEST_KEY) != _digest(tensors, metadata[METADATA_KEY]):
        raise DataError(f"{path} is damaged: it differs from what was saved. Copy it again.")
    return tensors, header


def _digest(tensors: dict[str, Tensor], header: str = "") -> str:
    digest = hashlib.sha256(header.encode())
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
