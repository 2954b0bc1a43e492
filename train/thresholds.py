"""Fit a checkpoint's status thresholds and intervals to its validation films.

python -m train.thresholds --ckpt FILE --data DIR --out FILE
"""

import argparse
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from runtime import Result
from runtime.backends.base import Backend
from runtime.backends.model_info import ModelInfo
from runtime.commands.tools import run_command
from runtime.geometry import VERTEBRA_COUNT, Array
from runtime.locate import observe
from runtime.locate.presentation import Sighting
from runtime.locate.search import search
from runtime.measure.observation import Observation
from runtime.read.film import Film
from train.backend import TorchBackend
from train.checkpoint import Checkpoint
from train.labels.labelled import SoundLabel, sound_labels
from train.metrics import labelled_stretch
from train.splits import add_data_options, read_sides

COVERAGE = 0.9
FEWEST_FILMS = 19  # with fewer, the 90% quantile is the one worst film
SPINE_SHARE = 0.45  # of a typical spine's mean score: less is no spine
WEAK_SHARE = 0.4  # of a typical spine's lowest score: less is a weak vertebra
ALARM_QUANTILE = 0.98  # each other threshold lets this share of sound films through
# For an implant, a cut top and a cut bottom. Other sites' sound films score above validation's.
LEAST_TRAIT_SCORES = 0.45, 0.3, 0.45
FAR_OFF_DEG = 10.0
MOST_FAR_OFF = 0.05  # of the `ok` films; two labellings of a film also differ by that much at times
FITTED = (
    *("spine_score", "weak_score", "most_angle_error_deg"),
    *("implant_score", "cut_top_score", "cut_bottom_score"),
    *("interval_floor_deg", "interval_scale"),
)


@dataclass(frozen=True)
class Trial:
    """One labelled film, and what the network saw in it."""

    film: Film  # without its pixels
    sighting: Sighting
    label: Array  # (N, 4, 2) in source pixels
    patient: str

    def result(self, info: ModelInfo) -> Result:
        return Result.of(self.film, observe(self.sighting, info), info.identity)

    def cobb_error(self, result: Result) -> float:
        """Over the labelled stretch of the spine, where that is not all of it."""
        found = result.landmarks
        if len(self.label) < VERTEBRA_COUNT:
            found = found[labelled_stretch(found, self.label)]
        return abs(self._cobb_angle(found) - self._cobb_angle(self.label))

    def _cobb_angle(self, landmarks: Array) -> float:
        seen = Observation(landmarks.copy(), tuple(range(len(landmarks))))
        return Result.of(self.film, seen, "").cobb_angle or 0.0


def fit_thresholds(backend: Backend, films: Iterable[SoundLabel]) -> dict[str, float]:
    """`ModelInfo`'s fitted fields, from films that the network was not trained on. With too few
    films the back end's own numbers stay."""
    trials = [_trial(backend, sound) for sound in films if len(sound.landmarks) > 1]
    info = backend.info
    seen = [trial for trial in trials if len(trial.sighting.spine.places) > 1]
    if len(seen) >= FEWEST_FILMS:
        info = _with_intervals(_with_few_far_off(_with_alarms(info, seen), seen), seen)
    return {name: round(float(getattr(info, name)), 3) for name in FITTED}


def _trial(backend: Backend, sound: SoundLabel) -> Trial:
    film = sound.film
    spine, first_looks = search(film.upright(), backend)
    blank = replace(film, pixels=np.broadcast_to(np.uint8(0), film.pixels.shape), header=None)
    sighting = Sighting(spine, first_looks, blank.upright())
    return Trial(blank, sighting, sound.landmarks, sound.labelled.patient)


def _with_alarms(info: ModelInfo, trials: list[Trial]) -> ModelInfo:
    """Set each threshold just outside what sound films show."""
    spines = [trial.sighting.spine for trial in trials]
    scores = [spine.vertebrae.scores for spine in spines]
    info = replace(
        info,
        spine_score=SPINE_SHARE * float(np.median([each.mean() for each in scores])),
        weak_score=WEAK_SHARE * float(np.median([each.min() for each in scores])),
    )
    if info.predicts_levels:
        errors = [_expected_error(r) for trial in trials if (r := trial.result(info)).curves]
        most = np.quantile(errors or [0], ALARM_QUANTILE)
        info = replace(info, most_angle_error_deg=1.1 * float(most) or info.most_angle_error_deg)
    # A partial label does not say whether the film holds the rest, and a site's films may hold
    # implants: those must not raise the thresholds until nothing is flagged.
    whole = [t.sighting.spine.traits for t in trials if len(t.label) == VERTEBRA_COUNT]
    if info.describes_film and len(whole) >= FEWEST_FILMS:
        seen = np.array([(each.implant, each.cut_top, each.cut_bottom) for each in whole])
        limits = np.quantile(seen, ALARM_QUANTILE, axis=0).clip(LEAST_TRAIT_SCORES, 0.7)
        implant, top, bottom = limits.tolist()
        info = replace(info, implant_score=implant, cut_top_score=top, cut_bottom_score=bottom)
    return info


def _with_few_far_off(info: ModelInfo, trials: list[Trial]) -> ModelInfo:
    """Raise `weak_score` until few `ok` films are far off. A poor model then asks for review."""
    ok = [(trial, r) for trial in trials if (r := trial.result(info)).status == "ok"]
    errors = np.array([trial.cobb_error(result) for trial, result in ok])
    lowest = np.array([trial.sighting.spine.vertebrae.scores.min() for trial, _ in ok])
    for weak_score in (info.weak_score, *(np.sort(lowest) + 1e-3)):
        passed = errors[lowest >= weak_score]
        if (passed > FAR_OFF_DEG).sum() <= MOST_FAR_OFF * len(passed):
            break
    return replace(info, weak_score=float(weak_score))


def _with_intervals(info: ModelInfo, trials: list[Trial]) -> ModelInfo:
    """Split conformal calibration. The width follows the network's guess at its own error, half
    way: that guess ranks the errors only loosely."""
    measured = [(trial, r) for trial in trials if (r := trial.result(info)).curves]
    if len(measured) < FEWEST_FILMS:
        return info
    errors = np.array([trial.cobb_error(result) for trial, result in measured])
    expected = np.array([_expected_error(result) for _, result in measured]) * info.predicts_levels
    typical = float(np.median(expected)) if info.predicts_levels else 1.0
    ranked = np.sort(errors / (typical + expected))
    # One patient's films err alike, so what is allowed for is an unseen patient, not one film.
    unseen = len(ranked) / len({trial.patient for trial, _ in measured})
    scale = float(ranked[min(math.ceil(COVERAGE * (len(ranked) + unseen)), len(ranked)) - 1])
    return replace(
        info, interval_floor_deg=scale * typical, interval_scale=scale * info.predicts_levels
    )


def _expected_error(result: Result) -> float:
    assert result.major_curve is not None
    return sum(result.observed.tilt_errors_deg[end] for end in result.major_curve.ends)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m train.thresholds", description=__doc__)
    add = parser.add_argument
    add("--ckpt", type=Path, required=True, metavar="FILE")
    add_data_options(parser)
    add("--out", type=Path, required=True, metavar="FILE", help="the checkpoint to write")
    options = parser.parse_args(argv)

    def refit() -> None:
        checkpoint = Checkpoint.load(options.ckpt)
        films = sound_labels(read_sides(options)[1])
        thresholds = fit_thresholds(TorchBackend(checkpoint), films)
        replace(checkpoint, thresholds=thresholds).save(options.out)
        print(*(f"{name} {value}" for name, value in thresholds.items()), sep="\n")

    return run_command(refit)


if __name__ == "__main__":
    sys.exit(main())
