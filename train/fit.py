"""The training loop."""

import copy
import json
import math
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from runtime.files import write_atomically
from train.aasce import DataError, LabelledFilm
from train.backend import TorchBackend
from train.calibrate import calibrate
from train.checkpoint import Checkpoint, read_tensors, write_tensors
from train.config import Recipe
from train.dataset import Epoch, Example
from train.distil import Tutor
from train.losses import compute_losses, total_loss
from train.network import VLDet
from train.validate import badness, validate

MOST_VALIDATIONS = 15  # in a run
SHORTEST_INTERVAL = 5  # epochs; validating and calibrating take half as long as one
CALIBRATION_FILMS = 32
WARM_UP_SHARE = 0.03
STATE_FILE = "state.safetensors"


class Run:
    """A network being fitted, with all that it takes to resume."""

    def __init__(
        self,
        start: Checkpoint,
        recipe: Recipe,
        device: str,
        mixed_precision: bool,
        teaching: tuple[VLDet, nn.Conv2d] | None = None,
    ):
        """`teaching` is a teacher, and the map from the network's last features to its own."""
        self.recipe, self.device, self.mixed_precision = recipe, device, mixed_precision
        self.origin = start.provenance
        self.network: VLDet = start.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.stem.requires_grad_(not recipe.frozen_stem)
        self.average = copy.deepcopy(self.network).eval()
        self.adapter: nn.Module = teaching[1].to(device) if teaching else nn.Identity()
        dtype = torch.bfloat16 if mixed_precision else torch.float32
        self.tutor = Tutor(teaching[0], device, dtype) if teaching else None
        weights = (*self.network.parameters(), *self.adapter.parameters())
        learned = [weight for weight in weights if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in learned if weight.ndim > 1]},
            {"params": [weight for weight in learned if weight.ndim <= 1], "weight_decay": 0},
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self.log: list[dict[str, Any]] = []  # one entry for each finished epoch

    def fit(self, examples: list[Example], validation: list[LabelledFilm], out: Path) -> None:
        """Train to the recipe's last epoch, going on from the state in `out` if there is one."""
        recipe = self.recipe
        settings = {"network": asdict(self.network.config), "recipe": asdict(recipe)}
        settings = json.loads(json.dumps({**settings, "films": len(examples), "init": self.origin}))
        if (out / STATE_FILE).exists():
            self._resume(out / STATE_FILE, settings)
        interval = max(math.ceil(recipe.epochs / MOST_VALIDATIONS), SHORTEST_INTERVAL)
        while len(self.log) < recipe.epochs:
            epoch = Epoch(examples, self.network.config, recipe, len(self.log))
            entry = self.train_epoch(epoch)
            self.log.append(entry)
            if (recipe.epochs - len(self.log)) % interval == 0:
                self._validate_and_keep(validation, epoch, settings, out)
            self._save_state(out / STATE_FILE, settings)
            lines = "".join(json.dumps(epoch) + "\n" for epoch in self.log)
            write_atomically(out / "log.jsonl", lines.encode())
            tqdm.write(_describe(entry))

    def train_epoch(self, epoch: Epoch) -> dict[str, Any]:
        recipe = self.recipe
        self.network.train()
        batches = epoch.batches(workers=0 if self.device == "cpu" else 8)
        sums: Counter[str] = Counter()
        started = ready = time.perf_counter()
        waited = 0.0
        title = f"epoch {epoch.number + 1}/{recipe.epochs}"
        progress = tqdm(batches, title, leave=False, disable=None)
        for step, batch in enumerate(progress, epoch.number * len(batches)):
            waited += time.perf_counter() - ready
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate(recipe, step, len(batches))
            sums.update(self._step(batch))
            self._update_average(step)
            ready = time.perf_counter()
        return {
            "epoch": epoch.number + 1,
            "seconds": ready - started,
            "data_seconds": waited,
            "loss": {name: value / len(batches) for name, value in sums.items()},
        }

    def _step(self, batch: dict[str, torch.Tensor]) -> dict[str, float]:
        batch = {name: value.to(self.device) for name, value in batch.items()}
        # bfloat16 has float32's range, so it needs no loss scaling.
        with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed_precision):
            outputs = self.network(batch["image"], batch["cells"])
            imitation = self.adapter(outputs["features"])
        terms = compute_losses(outputs, batch, self.network.config, self.recipe)
        if self.tutor:
            terms["distil"] = self.tutor.loss(imitation, batch)
        self.optimiser.zero_grad()
        total_loss(terms).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 20, error_if_nonfinite=True)
        self.optimiser.step()
        return {name: value.item() for name, value in terms.items()}

    def _update_average(self, step: int) -> None:
        decay = min(self.recipe.average_decay, step / (step + 10))
        pairs = (model.state_dict().values() for model in (self.average, self.network))
        for average, current in zip(*pairs, strict=True):
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)

    def _validate_and_keep(
        self, validation: list[LabelledFilm], epoch: Epoch, settings: dict[str, Any], out: Path
    ) -> None:
        scores = validate(TorchBackend(Checkpoint(self.average, {})), validation)
        earlier = [badness(entry["validation"]) for entry in self.log if "validation" in entry]
        self.log[-1]["validation"] = scores
        provenance = {name: settings[name] for name in ("recipe", "films", "init")}
        provenance.update(epoch=len(self.log), validation=scores)
        images = (
            torch.from_numpy(epoch[position]["image"][None]).to(self.device)
            for position in range(min(CALIBRATION_FILMS, len(epoch)))
        )
        checkpoint = Checkpoint(self.average, provenance, calibrate(self.average, images))
        checkpoint.save(out / "last.safetensors")
        if badness(scores) <= min(earlier, default=math.inf):
            checkpoint.save(out / "best.safetensors")

    def _save_state(self, path: Path, settings: dict[str, Any]) -> None:
        groups = {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "adapter": self.adapter.state_dict(),
            **self.optimiser.state_dict()["state"],  # keyed by each weight's index
        }
        tensors = {
            f"{group}/{name}": tensor
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        write_tensors(path, tensors, {"settings": settings, "log": self.log})

    def _resume(self, path: Path, settings: dict[str, Any]) -> None:
        tensors, header = read_tensors(path)
        if changed := [name for name in settings if settings[name] != header["settings"][name]]:
            raise DataError(
                f"{path.parent} holds a run that differs in its {' and '.join(changed)}. Repeat "
                "that run's options to resume it, or choose another --out."
            )
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        self.network.load_state_dict(groups.pop("network"))
        self.average.load_state_dict(groups.pop("average"))
        self.adapter.load_state_dict(groups.pop("adapter", {}))
        state = {int(index): moments for index, moments in groups.items()}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        # The fused optimiser walks raw memory, so each moment must be laid out as its weight is.
        for weight, moments in self.optimiser.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = torch.empty_like(weight).copy_(moments[name])
        self.log = header["log"]
        tqdm.write(f"Resuming after epoch {len(self.log)}.")


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    if recipe.schedule == "exponential":
        return float(recipe.learning_rate * 0.96 ** (step // steps_per_epoch))
    done = (step + 1) / (recipe.epochs * steps_per_epoch)
    shape = min(done / WARM_UP_SHARE, 1) * (0.505 + 0.495 * math.cos(math.pi * done))
    return recipe.learning_rate * shape


def _describe(entry: dict[str, Any]) -> str:
    figures = {**entry["loss"], **entry.get("validation", {})}
    terms = " ".join(f"{name} {value:.2f}" for name, value in figures.items())
    return f"epoch {entry['epoch']} ({entry['seconds']:.0f} s): {terms}"
