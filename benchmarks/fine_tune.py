"""Fine-tune on another hospital's films, and score before and after: there, and on AASCE.

The site's labels are the corners of its vertebra masks, which name no levels. The films that no
model here has trained on are held back. Further options go to `python -m train`.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy import Case, clinical_scores, interval
from benchmarks.common import SHIPPED_CHECKPOINT, open_model, table
from benchmarks.parity import analyze_all
from runtime.commands.tools import run_command
from runtime.geometry import VERTEBRA_COUNT, Array
from runtime.write.labelme import UNKNOWN_LEVEL
from train.__main__ import main as train
from train.extra_films import is_held_back
from train.films import list_films, open_film
from train.keeper import BEST
from train.labels import read_labels
from train.labels.aasce import read_split
from train.labels.outlines import corners_of_mask
from train.labels.patients import split_by_patient

# Fourteen films make few steps in an epoch of the preset's batches.
RECIPE = ("--epochs", "60", "--batch-size", "4")


def write_labels(site: Path, films: Iterable[Path], folder: Path) -> None:
    """As LabelMe files. Where there are 18 masks, the top one is taken for C7."""
    folder.mkdir(parents=True, exist_ok=True)
    for film in films:
        mask = (open_film(site / "label" / film.name).pixels > 127).astype(np.uint8)
        _, regions, _, middles = cv2.connectedComponentsWithStats(mask, connectivity=4)
        numbers = 1 + np.argsort(middles[1:, 1])[-VERTEBRA_COUNT:]
        shapes = [
            {"label": UNKNOWN_LEVEL, "points": corners_of_mask(regions == number).tolist()}
            for number in numbers
        ]
        label = {"imagePath": str(film.absolute()), "shapes": shapes}
        (folder / f"{film.stem}.json").write_text(json.dumps(label))


def scores_of(model: Path, cases: Sequence[Case], turned_films: int) -> dict[str, Array]:
    backend = open_model(model)
    results = analyze_all(backend, [case.film for case in cases])
    scores = clinical_scores(results, cases)
    scores["levels named"] = np.array([100.0 * bool(result.levels) for result in results])
    if backend.info.describes_film:
        films = [case.film for case in cases[:turned_films]]
        turned = [replace(film, pixels=film.pixels[::-1, ::-1]) for film in films]
        put_right = [100.0 * (r.undone.quarter_turns == 2) for r in analyze_all(backend, turned)]
        scores["put right when upside down"] = np.pad(
            put_right, (0, len(cases) - len(films)), constant_values=np.nan
        )
    return scores


def run(options: argparse.Namespace, for_training: list[str], folder: Path) -> int:
    site = options.films / "other-site"
    films = list_films(site / "image")
    write_labels(site, (film for film in films if not is_held_back(film)), folder / "training")
    write_labels(site, filter(is_held_back, films), folder / "held-back")
    places = "--data", folder / "training", "--init", options.model, "--out", folder / "run"
    if status := train([*map(str, places), *RECIPE, *for_training]):
        return status

    aasce = split_by_patient(read_split(options.films / "aasce", "training"))[1]
    groups = {"other site, held back": read_labels(folder / "held-back"), "AASCE validation": aasce}
    for title, labelled in groups.items():
        cases = [Case.of(film) for film in labelled[: options.most]]
        patients = [case.labelled.patient for case in cases]
        before, after = (scores_of(m, cases, 12) for m in (options.model, folder / "run" / BEST))
        rows = [
            (
                name,
                *(f"{np.nanmean(scores[name]):.2f}" for scores in (before, after)),
                interval(after[name] - before[name], patients),
            )
            for name in before
        ]
        print(f"\n{title}: {len(cases)} films")
        print(table(("degrees or percent", "before", "after", "change (95% interval)"), rows))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--films", type=Path, required=True, metavar="DIR", help="with other-site/ and aasce/")
    add("--model", type=Path, default=SHIPPED_CHECKPOINT, metavar="FILE", help="a checkpoint")
    add("--most", type=int, help="films to score in each group (default: all)")
    options, for_training = parser.parse_known_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        return run_command(lambda: run(options, for_training, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
