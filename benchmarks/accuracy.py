"""Score a model through `Analyzer`, beside the paper's figures. A rejected film scores zeros."""

import argparse
import io
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import SHIPPED_CHECKPOINT, open_model, table
from benchmarks.parity import analyze_all
from benchmarks.suite import check_parity
from runtime.backends.base import Backend
from runtime.commands.tools import run_command
from runtime.files import write_atomically
from runtime.geometry import Array
from runtime.locate.search import find_spine
from runtime.measure.aasce import aasce_angles
from runtime.measure.curves import measure_curves
from runtime.read.film import Film
from runtime.result import Result
from train.aasce import (
    DataError,
    LabelledFilm,
    published_angles,
    read_split,
    split_by_patient,
    top_to_bottom,
)
from train.config import PRESETS
from train.dataset import open_film
from train.metrics import REGIONS, detection_errors, smape

RESAMPLES = 2000
CURVE_SIZES = ((0, 20), (20, 40), (40, 60), (60, 180))
FAR_OFF_DEG = 10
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
    name: str, found: Sequence[Array], labelled: Sequence[LabelledFilm], matched: bool
) -> dict[str, Array]:
    errors = np.array(
        [
            detection_errors(landmarks, top_to_bottom(film.landmarks), matched)
            for landmarks, film in zip(found, labelled, strict=True)
        ]
    )
    return {
        f"{name}, {points}, {region}": errors[:, vertebrae, column].mean(axis=1)
        for column, points in enumerate(("centres", "corners"))
        for region, vertebrae in REGIONS.items()
    }


def cobb_angles(results: Sequence[Result]) -> Array:
    return np.array([result.cobb_angle or 0.0 for result in results])


def score_model(
    backend: Backend, films: Sequence[Film], labelled: Sequence[LabelledFilm], true: Array
) -> tuple[Sequence[Result], dict[str, Array]]:
    """The results, and each score for each film. `true` holds the challenge's (films, 3) angles."""
    results = analyze_all(backend, films)
    candidates = [find_spine(film, backend).candidates.landmarks for film in films]
    true_cobb = [
        max(c.angle for c in measure_curves(result.image.physical(top_to_bottom(f.landmarks))))
        for f, result in zip(labelled, results, strict=True)
    ]
    cobb_error = cobb_angles(results) - true_cobb
    return results, {
        **angle_scores(results, true),
        "cobb_angle, MAE": np.abs(cobb_error),
        "cobb_angle, bias": cobb_error,
        **landmark_scores("MDE", [result.landmarks for result in results], labelled, False),
        **landmark_scores("self-adaptive MDE", candidates, labelled, True),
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


def run(options: argparse.Namespace) -> None:
    split = "test" if options.split == "test" else "training"
    labelled = read_split(options.data, split)
    if options.split == "validation":
        labelled = split_by_patient(labelled, PRESETS["edge"][1].validation_share)[1]
    films = [open_film(film.path) for film in labelled]
    published = published_angles(options.data, split)
    if published and (unlisted := [f.path for f in labelled if f.path.name not in published]):
        raise DataError(f"{unlisted[0]} has no line in filenames.csv.")
    true = np.array(
        [
            published.get(label.path.name, aasce_angles(label.landmarks, film.height))
            for label, film in zip(labelled, films, strict=True)
        ]
    )
    backend = open_model(options.model)
    other = open_model(options.against) if options.against else None
    results, scores = score_model(backend, films, labelled, true)

    patients = [film.patient for film in labelled]
    print(f"{backend.info.identity}, {backend.name}")
    print(f"{len(films)} {options.split} films of {len(set(patients))} patients\n")
    columns = {"mean (95% interval)": scores}
    if other:
        # Both models meet the same hard films, so differences vary far less than either's scores.
        theirs = score_model(other, films, labelled, true)[1]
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
        for name in ("largest angle, MAE", "cobb_angle, MAE")
    ]
    print(
        f"{statuses['ok']} ok, {statuses['review']} review, {statuses['rejected']} rejected (MDE "
        f"leaves those out). Of the ok films, {far_off[0]} are over {FAR_OFF_DEG} degrees off in "
        f"the largest angle, and {far_off[1]} in cobb_angle.\n"
        f"Reasons: {dict(Counter(code for result in results for code in result.reasons))}"
    )
    largest = np.array([result.aasce_angles[0] for result in results])
    cobb = cobb_angles(results)
    true_cobb = cobb - scores["cobb_angle, bias"]
    bland_altman(
        {"largest angle": (largest, true[:, 0]), "cobb_angle": (cobb, true_cobb)}, options.plot
    )
    print(f"Wrote {options.plot}.\n")

    checkpoint = options.model or SHIPPED_CHECKPOINT
    if options.parity and checkpoint.suffix == ".safetensors":
        with tempfile.TemporaryDirectory() as folder:
            verdicts = list(check_parity(checkpoint, films, Path(folder)))
        header = ("back end", "parity", "SMAPE", "MAE", "against PyTorch FP32")
        lines = []
        for verdict in verdicts:
            own = angle_scores(verdict.results, true) if verdict.results else {}
            means = [f"{own[n].mean():.2f}" if own else "" for n in ("SMAPE", "largest angle, MAE")]
            lines.append((verdict.variant.name, verdict.outcome, *means, verdict.detail))
        print(table(header, lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="films in the AASCE layout")
    add("--model", type=Path, metavar="FILE", help="checkpoint, ONNX or engine (default: shipped)")
    add("--against", type=Path, metavar="FILE", help="another model, to subtract film by film")
    add("--split", choices=("test", "validation"), default="test")
    add("--plot", type=Path, default=Path("bland-altman.png"), metavar="FILE")
    add("--parity", action=argparse.BooleanOptionalAction, default=True,
        help="score every back end too; needs a checkpoint or the shipped model")  # fmt: skip
    options = parser.parse_args()
    return run_command(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
