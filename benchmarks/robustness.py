"""Score a model off clean films: spoiled ones, other sites', and those with no frontal spine.

A wrong `ok` is over 5 degrees from the same film's clean angle, or is `ok` where it must not be.
"""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import open_model, table
from benchmarks.conditions import CONDITIONS, Condition, resized
from runtime import Analyzer, Result
from runtime.commands.tools import run_command
from runtime.geometry import Array, centres
from runtime.read import read_film
from train.extra_films import is_held_back

WRONG_DEG = 5
SPOILED_HEIGHT = 1500  # films are shrunk to this first, or shrinking would average the noise away
SMALLEST_MASK = 200  # pixels; less is a stray mark
STATUSES = ("ok", "review", "rejected")
PARTS = ("conditions", "sites", "negatives", "angles")


def pixels_in(folder: Path) -> Iterator[tuple[Path, Array]]:
    for path in sorted(folder.iterdir()):
        film = read_film(path)
        yield path, film.pixels.max() - film.pixels if film.inverted else film.pixels


def counts(results: Sequence[Result]) -> list[str]:
    return [str(sum(result.status == status for result in results)) for status in STATUSES]


def apart_deg(first: Result, second: Result) -> float:
    if first.cobb_angle is None or second.cobb_angle is None:
        return np.inf
    return abs(first.cobb_angle - second.cobb_angle)


def conditions_table(
    analyzer: Analyzer, films: Sequence[Array], side_views: Sequence[Array]
) -> str:
    small = [resized(pixels, SPOILED_HEIGHT) for pixels in films]
    pairs = [(p, r) for p in small if (r := analyzer.analyze(p)).status == "ok"]
    beside = cycle(resized(pixels, SPOILED_HEIGHT) for pixels in side_views)
    paired = Condition(lambda pixels, *_: np.hstack([next(beside), pixels]))
    rows = []
    for name, condition in {**CONDITIONS, "beside a side view": paired}.items():
        rng, results, wrong, close = np.random.default_rng(0), [], 0, 0
        for pixels, clean in pairs:
            spoiled = condition.spoil(pixels, clean.landmarks, rng)
            results.append(result := analyzer.analyze(spoiled, linear=condition.linear))
            off = apart_deg(result, clean) if result.undone == condition.undone else np.inf
            wrong += result.status == "ok" and bool(condition.reason or off > WRONG_DEG)
            close += off <= condition.close_deg
        named = sum(condition.reason in result.reasons for result in results)
        within = f"{close} within {condition.close_deg:.0f}"
        why = f"{named} `{condition.reason}`" if condition.reason else ""
        rows.append([name, *counts(results), str(wrong), within, why])
    header = ("condition", *STATUSES, "wrong ok", "degrees from clean", "reason")
    return f"{len(pairs)} of {len(films)} films are `ok` when clean.\n\n{table(header, rows)}"


def centres_in_masks(result: Result, mask: Array) -> list[int]:
    """How many centres each masked vertebra holds, the top and bottom one aside."""
    _, regions, boxes, middles = cv2.connectedComponentsWithStats((mask > 127).astype(np.uint8))
    x, y = np.clip(centres(result.landmarks), 0, np.array(mask.shape[::-1]) - 1).astype(int).T
    held = Counter(regions[y, x])
    order = [n for n in np.argsort(middles[:, 1]) if n and boxes[n, -1] >= SMALLEST_MASK]
    return [held[n] for n in order[1:-1]]


def sites_table(analyzer: Analyzer, root: Path) -> str:
    rows = []
    for name, held_back in product(("uncropped", "severe", "normal", "other-site/image"), (1, 0)):
        results, steady, held = [], 0, []
        for path, pixels in pixels_in(root / name):
            if is_held_back(path) == held_back:
                results.append(result := analyzer.analyze(pixels))
                copy = resized(pixels[:, ::-1], round(0.8 * len(pixels)))
                steady += apart_deg(result, analyzer.analyze(copy)) <= WRONG_DEG
                if (mask := path.parents[1] / "label" / path.name).exists():
                    held += centres_in_masks(result, read_film(mask).pixels)
        reasons = Counter(code for result in results for code in result.reasons)
        remarks = [f"{count} `{code}`" for code, count in reasons.most_common()]
        if held:
            remarks.append(f"{held.count(1)} of {len(held)} inner masks hold one centre")
        title = f"{name.removesuffix('/image')}, {'held back' if held_back else 'the rest'}"
        rows.append([title, *counts(results), str(steady), "; ".join(remarks)])
    return table(("films", *STATUSES, "steady", ""), rows)


def blank_and_noise() -> Iterator[Array]:
    rng = np.random.default_rng(7)
    for shape in ((1500, 600), (1000, 1000)):
        for level in (0, 128, 255):
            yield np.full(shape, level, np.uint8)
        for sigma in (0, 1, 2, 4, 8, 16, 32):
            noise = rng.standard_normal(shape, dtype=np.float32)
            yield cv2.GaussianBlur(noise, (0, 0), sigma) if sigma else noise


def negatives_table(analyzer: Analyzer, root: Path) -> str:
    lateral = list(pixels_in(root / "lateral"))
    groups = {
        "side views, held back": [pixels for path, pixels in lateral if is_held_back(path)],
        "side views, trained on": [pixels for path, pixels in lateral if not is_held_back(path)],
        "lumbar only": [pixels for _, pixels in pixels_in(root / "lumbar-only")],
        "a chest and a leg": [pixels for _, pixels in pixels_in(root / "dicom")],
        "blank and noise": list(blank_and_noise()),
    }
    rows = []
    for name, films in groups.items():
        results = [
            analyzer.analyze(np.rot90(pixels, turns), inverted=inverted)
            for turns, inverted, pixels in product(range(4), (False, True), films)
        ]
        rows.append([name, *counts(results[: len(films)]), counts(results)[0], str(len(results))])
    return table(("films", *STATUSES, "ok, any way up or polarity", "of"), rows)


def angles_table(analyzer: Analyzer, root: Path) -> str:
    """For reporting only: nothing is chosen by these angles."""
    with (root / "uncropped-angles.csv").open() as file:
        angles = {root / "uncropped" / row[0]: float(row[1]) for row in list(csv.reader(file))[1:]}
    errors = {p: abs((analyzer.analyze(p).cobb_angle or 0) - angle) for p, angle in angles.items()}
    rows = []
    for name, kinds in (("all", (True, False)), ("held back", (True,))):
        chosen = np.array([error for path, error in errors.items() if is_held_back(path) in kinds])
        rows.append([name, str(len(chosen)), f"{chosen.mean():.2f}", str((chosen <= 5).sum())])
    return table(("whole films", "films", "cobb_angle, MAE", "within 5 degrees"), rows)


def run(options: argparse.Namespace) -> None:
    root, parts = options.films, options.only or PARTS
    with Analyzer(open_model(options.model)) as analyzer:
        print(f"{analyzer.info.identity}\n")
        if "conditions" in parts:
            films = [pixels for _, pixels in pixels_in(root / "uncropped")]
            side_views = [pixels for _, pixels in pixels_in(root / "lateral")]
            print(conditions_table(analyzer, films, side_views), flush=True)
        for part, make in zip(PARTS[1:], (sites_table, negatives_table, angles_table), strict=True):
            if part in parts:
                print(make(analyzer, root), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=Path, required=True, metavar="DIR")
    parser.add_argument("--model", type=Path, metavar="FILE")
    parser.add_argument("--only", choices=PARTS, action="append", help="print only this table")
    options = parser.parse_args()
    return run_command(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
