"""Score a model against labels through `Analyzer`, beside the paper's figures.

A rejected film scores zeros. Where a label covers part of a spine, so does the score.
"""

import argparse
import io
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import SHIPPED_CHECKPOINT, open_model, table
from benchmarks.parity import analyze_all
from benchmarks.suite import check_parity
from runtime.backends.base import Backend
from runtime.commands.tools import run_command
from runtime.files import write_atomically
from runtime.geometry import VERTEBRA_COUNT, Array
from runtime.locate import find_spine
from runtime.measure.aasce import aasce_angles
from runtime.measure.curves import measure_curves
from runtime.read.film import Film
from runtime.result import Result
from train.errors import DataError
from train.labels import read_labels
from train.labels.aasce import published_angles
from train.labels.labelled import LabelledFilm, sound_label, to_physical
from train.labels.repair import PastRepair, top_to_bottom
from train.metrics import REGIONS, detection_errors, labelled_stretch, smape, tilt_errors_deg
from train.splits import add_data_options, read_sides

RESAMPLES = 2000
CURVE_SIZES = ((0, 20), (20, 40), (40, 60), (60, 180))
FAR_OFF_DEG = 10
COBB_ERROR, COBB_BIAS = "cobb_angle, MAE", "cobb_angle, bias"
COVERAGE, TILT_ERROR, SHARE_OK = "cobb_interval, coverage", "tilt of a vertebra, MAE", "ok"
# Tables 2 and 4 give the whole method. Table 1 is for CPIE and AVIE with Cartesian corners.
PAPER = {
    "SMAPE": "8.28",
    "SMAPE, first angle": "5.14",
    "SMAPE, second angle": "14.55",
    "SMAPE, third angle": "20.98",
    "MDE, centres, whole": "48.54 (Table 1)",
    "MDE, centres, upper": "39.73 (Table 1)",
    "MDE, centres, lower": "61.13 (Table 1)",
    "MDE, corners, whole": "56.08",
    "MDE, corners, upper": "42.53 (Table 1)",
    "MDE, corners, lower": "65.67 (Table 1)",
    "self-adaptive MDE, centres, whole": "17.79",
    "self-adaptive MDE, centres, upper": "12.37",
    "self-adaptive MDE, centres, lower": "25.54",
    "self-adaptive MDE, corners, whole": "22.27",
    "self-adaptive MDE, corners, upper": "15.95",
    "self-adaptive MDE, corners, lower": "31.30",
}


@dataclass(frozen=True)
class Case:
    labelled: LabelledFilm
    film: Film
    label: Array  # from top to bottom in physical geometry, and not repaired
    angles: Array  # the challenge's three

    @classmethod
    def of(cls, labelled: LabelledFilm, published: Array | None = None) -> "Case":
        film = labelled.open()
        upright = film.upright()
        own = aasce_angles(upright.from_source(labelled.landmarks), upright.height)
        label = top_to_bottom(to_physical(film, labelled.landmarks))
        return cls(labelled, film, label, np.array(own if published is None else published))

    @property
    def cobb_angle(self) -> float:
        return max(curve.angle for curve in measure_curves(self.label))

    def comparable(self, result: Result) -> Result:
        """Measured on the vertebrae that the label has."""
        if self.labelled.is_whole:
            return result
        shared = labelled_stretch(to_physical(self.film, result.landmarks), self.label)
        return result if shared.all() else result.remeasure(result.landmarks[shared])

    def tilt_error(self, result: Result) -> float:
        """Crossed corners have no tilt, so this alone is against the repaired label."""
        with suppress(PastRepair):
            label = to_physical(self.film, sound_label(self.labelled, self.film).landmarks)
            if result.curves:
                return tilt_errors_deg(to_physical(self.film, result.landmarks), label).mean()
        return np.nan


def interval(values: Array, patients: Sequence[str]) -> str:
    """The mean and its 95% interval, resampling patients. NaN marks a film that does not count."""
    counted = ~np.isnan(values)
    if not counted.any():
        return "no films"
    _, patient = np.unique(np.array(patients)[counted], return_inverse=True)
    sums, counts = np.bincount(patient, values[counted]), np.bincount(patient)
    draws = np.random.default_rng(0).integers(len(sums), size=(RESAMPLES, len(sums)))
    low, high = np.percentile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), (2.5, 97.5))
    return f"{values[counted].mean():.2f} ({low:.2f} to {high:.2f})"


def angle_scores(results: Sequence[Result], true: Array) -> dict[str, Array]:
    predicted = np.array([result.aasce_angles for result in results])
    error = (predicted - true)[:, 0]
    scores = {"SMAPE": smape(predicted, true)}
    for column, name in enumerate(("first", "second", "third")):
        scores[f"SMAPE, {name} angle"] = smape(predicted[:, [column]], true[:, [column]])
    scores.update({"largest angle, MAE": np.abs(error), "largest angle, bias": error})
    for low, high in CURVE_SIZES:
        within = (true[:, 0] >= low) & (true[:, 0] < high)
        name = f"largest angle, MAE, {within.sum()} films of {low} to {high} deg"
        scores[name] = np.where(within, np.abs(error), np.nan)
    return scores


def landmark_scores(
    name: str, found: Sequence[Array], cases: Sequence[Case], matched: bool
) -> dict[str, Array]:
    """`found` is in source pixels. The paper's measures need all 17 labels."""
    errors = np.full((len(cases), VERTEBRA_COUNT, 2), np.nan)
    for row, landmarks, case in zip(errors, found, cases, strict=True):
        if case.labelled.is_whole:
            row[:] = detection_errors(to_physical(case.film, landmarks), case.label, matched)
    return {
        f"{name}, {points}, {region}": errors[:, vertebrae, column].mean(axis=1)
        for column, points in enumerate(("centres", "corners"))
        for region, vertebrae in REGIONS.items()
    }


def cobb_angles(results: Sequence[Result]) -> Array:
    return np.array([result.cobb_angle or 0.0 for result in results])


def clinical_scores(results: Sequence[Result], cases: Sequence[Case]) -> dict[str, Array]:
    """Of what a clinician reads, for each film."""
    measured = list(map(Case.comparable, cases, results))
    true = np.array([case.cobb_angle for case in cases])
    error = cobb_angles(measured) - true
    low, high = np.array([result.cobb_interval or (np.nan, np.nan) for result in measured]).T
    return {
        COBB_ERROR: np.abs(error),
        COBB_BIAS: error,
        COVERAGE: np.where(np.isnan(low), np.nan, 100.0 * ((low <= true) & (true <= high))),
        TILT_ERROR: np.array(list(map(Case.tilt_error, cases, results))),
        SHARE_OK: np.array([100.0 * (result.status == "ok") for result in results]),
    }


def median_half_width(results: Sequence[Result]) -> float:
    """Measured upwards, since an interval stops at zero."""
    widths = [curve.interval[1] - curve.angle for r in results if (curve := r.major_curve)]
    return float(np.median(widths or np.nan))


def score_model(backend: Backend, cases: Sequence[Case]) -> tuple[list[Result], dict[str, Array]]:
    """The results, and each score for each film."""
    results = analyze_all(backend, [case.film for case in cases])
    uprights = (case.film.upright() for case in cases)
    candidates = [f.to_source(find_spine(f, backend).candidates.landmarks) for f in uprights]
    measured = list(map(Case.comparable, cases, results))
    return results, {
        **clinical_scores(results, cases),
        **angle_scores(measured, np.array([case.angles for case in cases])),
        **landmark_scores("MDE", [result.landmarks for result in results], cases, False),
        **landmark_scores("self-adaptive MDE", candidates, cases, True),
    }


def bland_altman(pairs: dict[str, tuple[Array, Array]], path: Path) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, (title, (measured, true)) in zip(figure.subplots(1, 2), pairs.items(), strict=True):
        difference = measured - true
        bias, limit = difference.mean(), 1.96 * difference.std()
        axes.scatter((measured + true) / 2, difference, s=12)
        for level, style in ((bias, "-"), (bias - limit, "--"), (bias + limit, "--")):
            axes.axhline(level, color="grey", linestyle=style)
        axes.set(
            title=f"{title}: bias {bias:.1f}, limits {bias - limit:.1f} to {bias + limit:.1f}",
            xlabel="mean of model and label (degrees)",
            ylabel="model less label (degrees)",
        )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    write_atomically(path, buffer.getvalue())


def read_cases(options: argparse.Namespace) -> list[Case]:
    if options.split == "test":
        labelled = read_labels(options.data, options.patients, "test")
    else:
        labelled = read_sides(options)[1]
    published = published_angles(options.data, "test" if options.split == "test" else "training")
    if published and (unlisted := [f.path for f in labelled if f.path.name not in published]):
        raise DataError(f"{unlisted[0]} has no line in filenames.csv.")
    return [Case.of(film, published.get(film.path.name)) for film in labelled]


def run(options: argparse.Namespace) -> None:
    backend = open_model(options.model)
    other = open_model(options.against) if options.against else None
    cases = read_cases(options)
    films, true = [case.film for case in cases], np.array([case.angles for case in cases])
    results, scores = score_model(backend, cases)

    patients = [case.labelled.patient for case in cases]
    print(f"{backend.info.identity}, {backend.name}")
    print(f"{len(films)} {options.split} films of {len(set(patients))} patients")
    print(f"cobb_angle is off by {interval(scores[COBB_ERROR], patients)} degrees on average.")
    print(f"The median half-width of cobb_interval is {median_half_width(results):.2f} degrees.\n")
    columns = {"mean (95% interval)": scores}
    if other:
        # Both models meet the same hard films, so differences vary far less than either's scores.
        theirs = score_model(other, cases)[1]
        columns[f"less {other.info.identity}"] = {n: scores[n] - theirs[n] for n in scores}
    rows = [
        (name, *(interval(c[name], patients) for c in columns.values()), PAPER.get(name, ""))
        for name in scores
    ]
    print(table(("degrees, percent or pixels", *columns, "paper"), rows))
    statuses = Counter(result.status for result in results)
    is_ok = np.array([result.status == "ok" for result in results])
    far_off = [
        int((scores[name][is_ok] > FAR_OFF_DEG).sum())
        for name in ("largest angle, MAE", COBB_ERROR)
    ]
    print(
        f"{statuses['ok']} ok, {statuses['review']} review, {statuses['rejected']} rejected (MDE "
        f"leaves those out). Of the ok films, {far_off[0]} are over {FAR_OFF_DEG} degrees off in "
        f"the largest angle, and {far_off[1]} in cobb_angle.\n"
        f"Reasons: {dict(Counter(code for result in results for code in result.reasons))}"
    )
    pairs = {
        "cobb_angle": np.array([case.cobb_angle for case in cases]),
        "largest angle": true[:, 0],
    }
    bland_altman(
        {name: (label + scores[f"{name}, bias"], label) for name, label in pairs.items()},
        options.plot,
    )
    print(f"Wrote {options.plot}.\n")

    checkpoint = options.model or SHIPPED_CHECKPOINT
    if options.parity and checkpoint.suffix == ".safetensors":
        with tempfile.TemporaryDirectory() as folder:
            verdicts = list(check_parity(checkpoint, films, Path(folder)))
        header = ("back end", "parity", COBB_ERROR, "SMAPE", "against PyTorch FP32")
        lines = []
        for verdict in verdicts:
            means = ["", ""]
            if verdict.results:
                measured = list(map(Case.comparable, cases, verdict.results))
                own = clinical_scores(verdict.results, cases) | angle_scores(measured, true)
                means = [f"{own[name].mean():.2f}" for name in (COBB_ERROR, "SMAPE")]
            lines.append((verdict.variant.name, verdict.outcome, *means, verdict.detail))
        print(table(header, lines))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_data_options(parser)
    add("--model", type=Path, metavar="FILE", help="checkpoint, ONNX or engine (default: shipped)")
    add("--against", type=Path, metavar="FILE", help="another model, to subtract film by film")
    add("--split", choices=("validation", "test"), default="validation")
    add("--plot", type=Path, default=Path("bland-altman.png"), metavar="FILE")
    add("--parity", action=argparse.BooleanOptionalAction, default=True,
        help="score every back end too; needs a checkpoint or the shipped model")  # fmt: skip
    options = parser.parse_args(argv)
    return run_command(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
