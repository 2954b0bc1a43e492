"""The training loop."""

import copy
import json
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from train.checkpoint import Checkpoint
from train.config import Recipe
from train.dataset import Epoch, Example
from train.distil import Tutor
from train.keeper import History, Keeper, describe
from train.losses import compute_losses, total_loss
from train.network import VLDet
from train.optimiser import Optimiser
from train.ranks import in_parallel, mean_over_ranks, rank, rank_count
from train.start import Teaching
from train.state import Groups, load_state, save_state

MOST_VALIDATIONS = 15  # in a run
SHORTEST_INTERVAL = 5  # epochs; validating and calibrating take half as long as one
CALIBRATION_FILMS = 32
WARM_UP_SHARE = 0.03


class Learner(nn.Module):
    """All that has gradients, as the one module that DistributedDataParallel needs."""

    def __init__(self, network: VLDet, adapter: nn.Module):
        super().__init__()
        self.network, self.adapter = network, adapter

    def forward(self, images: Tensor, cells: Tensor) -> dict[str, Tensor]:
        outputs = self.network(images, cells)
        return {**outputs, "imitation": self.adapter(outputs["features"])}


class Run:
    """A network being fitted, with all that it takes to resume."""

    def __init__(
        self,
        start: Checkpoint,
        recipe: Recipe,
        device: str,
        mixed_precision: bool,
        teaching: Teaching | None = None,
    ):
        self.start, self.recipe = start, recipe
        self.device, self.mixed_precision = device, mixed_precision
        self.network = copy.deepcopy(start.network)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.stem.requires_grad_(not recipe.frozen_stem)
        self.average = copy.deepcopy(self.network).eval()
        self.adapter: nn.Module = teaching[1].to(device) if teaching else nn.Identity()
        dtype = torch.bfloat16 if mixed_precision else torch.float32
        self.tutor = Tutor(teaching[0], device, dtype) if teaching else None
        self.learner = in_parallel(Learner(self.network, self.adapter), device)
        self.optimiser = Optimiser(self.network, self.adapter, recipe)

    def fit(
        self, examples: list[Example], digests: dict[str, str], keeper: Keeper, fine_tunes: bool
    ) -> History:
        """Train to the recipe's last epoch, going on from the keeper's folder if a run is there.

        `digests` are those of the data. Only the first rank validates and writes.
        """
        recipe, start, writes = self.recipe, self.start, rank() == 0
        provenance = {"recipe": asdict(recipe), "films": len(examples), "init": start.provenance}
        origin = start.info_at("fp32").identity if fine_tunes else start.provenance
        settings = {"network": asdict(self.network.config), "recipe": asdict(recipe), **digests}
        settings = json.loads(json.dumps({**settings, "starting weights": origin}))
        history = History()
        if stored := load_state(keeper.out, settings):
            self._restore(stored[0])
            history = History(**stored[1]["history"])
            print(f"Resuming after epoch {len(history.log)}.")
        elif fine_tunes and writes:
            keeper.keep_start(start, history)

        interval = max(math.ceil(recipe.epochs / MOST_VALIDATIONS), SHORTEST_INTERVAL)
        while len(history.log) < recipe.epochs:
            epoch = Epoch(examples, self.network.config, recipe, len(history.log))
            entry = self.train_epoch(epoch)
            history.log.append(entry)
            if writes:
                if (recipe.epochs - len(history.log)) % interval == 0:
                    trained = Checkpoint(self.average, provenance, thresholds=start.thresholds)
                    keeper.keep_epoch(trained, self._calibration_images(epoch), history)
                header = {"settings": settings, "history": asdict(history)}
                save_state(keeper.out, self._state(), header)
                keeper.keep_log(history)
                figures = describe({**entry["loss"], **entry.get("validation", {})})
                print(f"epoch {entry['epoch']} ({entry['seconds']:.0f} s): {figures}", flush=True)
        if writes:
            keeper.keep_log(history)  # a run may have been killed between its last state and log
            keeper.finish(history, start.thresholds)
        return history

    def train_epoch(self, epoch: Epoch) -> dict[str, Any]:
        recipe = self.recipe
        self.learner.train()
        batches = epoch.batches(0 if self.device == "cpu" else 8, rank(), rank_count())
        sums: Counter[str] = Counter()
        started = ready = time.perf_counter()
        waited = 0.0
        title = f"epoch {epoch.number + 1}/{recipe.epochs}"
        progress = tqdm(batches, title, leave=False, disable=True if rank() else None)
        for step, batch in enumerate(progress, epoch.number * len(batches)):
            waited += time.perf_counter() - ready
            sums.update(self._step(batch, learning_rate(recipe, step, len(batches))))
            self._update_average(step)
            ready = time.perf_counter()
        return {
            "epoch": epoch.number + 1,
            "seconds": ready - started,
            "data_seconds": waited,
            "loss": {name: value / len(batches) for name, value in sums.items()},
        }

    def _step(self, batch: dict[str, Tensor], rate: float) -> dict[str, float]:
        batch = {name: value.to(self.device) for name, value in batch.items()}
        # bfloat16 has float32's range, so it needs no loss scaling.
        with torch.autocast(self.device, torch.bfloat16, enabled=self.mixed_precision):
            outputs = self.learner(batch["image"], batch["cells"])
        terms = compute_losses(outputs, batch, self.network.config, self.recipe)
        if self.tutor:
            terms["distil"] = self.tutor.loss(outputs["imitation"], batch)
        self.learner.zero_grad()
        total_loss(terms).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 20, error_if_nonfinite=True)
        self.optimiser.step(rate)
        values = mean_over_ranks(torch.stack(list(terms.values())).detach())
        return dict(zip(terms, values.tolist(), strict=True))

    def _update_average(self, step: int) -> None:
        decay = min(self.recipe.average_decay, step / (step + 10))
        pairs = (model.state_dict().values() for model in (self.average, self.network))
        for average, current in zip(*pairs, strict=True):
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)

    def _calibration_images(self, epoch: Epoch) -> Iterator[Tensor]:
        for position in range(min(CALIBRATION_FILMS, len(epoch))):
            yield torch.from_numpy(epoch[position]["image"][None]).to(self.device)

    def _state(self) -> Groups:
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "adapter": self.adapter.state_dict(),
            **self.optimiser.moments(),
        }

    def _restore(self, groups: Groups) -> None:
        self.network.load_state_dict(groups.pop("network"))
        self.average.load_state_dict(groups.pop("average"))
        self.adapter.load_state_dict(groups.pop("adapter", {}))
        self.optimiser.restore(groups)


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    if recipe.schedule == "exponential":
        return float(recipe.learning_rate * 0.96 ** (step // steps_per_epoch))
    done = (step + 1) / (recipe.epochs * steps_per_epoch)
    shape = min(done / WARM_UP_SHARE, 1) * (0.505 + 0.495 * math.cos(math.pi * done))
    return recipe.learning_rate * shape
