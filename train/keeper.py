"""What a run leaves in its folder: the log, and the last and the best checkpoint."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from runtime.files import write_atomically
from train.backend import TorchBackend
from train.calibrate import calibrate
from train.checkpoint import Checkpoint
from train.labels.labelled import LabelledFilm, sound_labels
from train.plot import losses_png
from train.thresholds import fit_thresholds
from train.validate import Scores, badness, is_no_worse, validate

BEST, LAST = "best.safetensors", "last.safetensors"


@dataclass
class History:
    log: list[dict[str, Any]] = field(default_factory=list)  # one entry for each finished epoch
    start: Scores | None = None  # of a fine-tune's starting weights
    best_epoch: int = 0

    @property
    def best(self) -> Scores | None:
        return self.log[self.best_epoch - 1]["validation"] if self.best_epoch else self.start


@dataclass(frozen=True)
class Keeper:
    out: Path
    validation: Sequence[LabelledFilm]

    def keep_start(self, start: Checkpoint, history: History) -> None:
        """A fine-tune's starting weights are the best until an epoch does better."""
        history.start = validate(TorchBackend(start), self.validation)
        start.save(self.out / BEST)
        print(f"the starting weights: {describe(history.start)}")

    def keep_epoch(self, trained: Checkpoint, images: Iterable[Tensor], history: History) -> None:
        """Validate the log's last epoch. `images` are those to calibrate INT8 on."""
        scores = validate(TorchBackend(trained.as_stored()), self.validation)
        is_best = (history.best is None or badness(scores) <= badness(history.best)) and (
            history.start is None or is_no_worse(scores, history.start)
        )
        history.log[-1]["validation"] = scores
        provenance = {**trained.provenance, "epoch": len(history.log), "validation": scores}
        ranges = calibrate(trained.network, images)
        checkpoint = replace(trained, provenance=provenance, ranges=ranges)
        checkpoint.save(self.out / LAST)
        if is_best:
            checkpoint.save(self.out / BEST)
            history.best_epoch = len(history.log)

    def keep_log(self, history: History) -> None:
        lines = "".join(json.dumps(entry) + "\n" for entry in history.log)
        write_atomically(self.out / "log.jsonl", lines.encode())

    def finish(self, history: History, thresholds: dict[str, float]) -> None:
        """Fit the best checkpoint's thresholds, from those that the run started with."""
        best = replace(Checkpoint.load(self.out / BEST), thresholds=thresholds)
        fitted = fit_thresholds(TorchBackend(best), sound_labels(self.validation))
        replace(best, thresholds=fitted).save(self.out / BEST)
        picture = losses_png(history.log, history.start, history.best_epoch)
        write_atomically(self.out / "losses.png", picture)


def describe(figures: dict[str, float]) -> str:
    return " ".join(f"{name} {value:.2f}" for name, value in figures.items())
