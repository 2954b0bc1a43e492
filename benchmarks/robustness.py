"""Score a model on films with no landmarks: whole, severe, another site's, and no spine at all."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import open_model, table
from runtime import Analyzer, Result
from runtime.geometry import Array, centres
from train.aasce import list_films
from train.command import run_command
from train.dataset import open_film
from train.extra_films import is_held_back

STEADY_DEG = 5
SMALLEST_MASK = 200  # pixels; less is a stray mark
PARTLY_TRAINED_ON = ("uncropped", "severe", "lateral")


def blank_and_noise() -> Iterator[Array]:
    rng = np.random.default_rng(7)
    for shape in ((1500, 600), (1000, 1000)):
        for level in (0, 128, 255):
            yield np.full(shape, level, np.uint8)
        for sigma in (0, 1, 2, 4, 8, 16, 32):
            noise = rng.standard_normal(shape, dtype=np.float32)
            yield cv2.GaussianBlur(noise, (0, 0), sigma) if sigma else noise


def is_steady(analyzer: Analyzer, pixels: Array, result: Result) -> bool:
    copy = cv2.resize(pixels[:, ::-1], None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    first, second = result.cobb_angle, analyzer.analyze(copy).cobb_angle
    return first is not None and second is not None and abs(first - second) <= STEADY_DEG


def centres_in_masks(result: Result, mask: Array) -> list[int]:
    """How many centres each masked vertebra holds, the top and bottom one aside."""
    _, regions, boxes, middles = cv2.connectedComponentsWithStats((mask > 127).astype(np.uint8))
    x, y = np.clip(centres(result.landmarks), 0, np.array(mask.shape[::-1]) - 1).astype(int).T
    held = Counter(regions[y, x])
    order = [n for n in np.argsort(middles[:, 1]) if n and boxes[n, -1] >= SMALLEST_MASK]
    return [held[n] for n in order[1:-1]]


def run(root: Path, model: Path | None) -> None:
    def row(name: str, results: list[Result], remark: str = "") -> tuple[str, ...]:
        counts = Counter(result.status for result in results)
        return name, *(str(counts[status]) for status in ("ok", "review", "rejected")), remark

    rows = []
    with Analyzer(open_model(model)) as analyzer:
        for name in (*PARTLY_TRAINED_ON, "lumbar-only", "dicom"):
            films = [open_film(path) for path in list_films(root / name)]
            groups = {name: films}
            if name in PARTLY_TRAINED_ON:
                groups = {
                    f"{name}, held back": [f for n, f in enumerate(films) if is_held_back(n)],
                    f"{name}, the rest": [f for n, f in enumerate(films) if not is_held_back(n)],
                }
            for title, group in groups.items():
                results = [analyzer.analyze(film) for film in group]
                remark = f"at most {max(len(result.landmarks) for result in results)} vertebrae"
                if name in ("uncropped", "severe"):
                    pairs = zip(group, results, strict=True)
                    steady = sum(is_steady(analyzer, film.pixels, result) for film, result in pairs)
                    remark = f"{steady}/{len(group)} within {STEADY_DEG} deg of a mirrored 0.8 copy"
                rows.append(row(title, results, remark))

        site = root / "other-site"
        paths = list_films(site / "image")
        results = [analyzer.analyze(path) for path in paths]
        held = [
            count
            for path, result in zip(paths, results, strict=True)
            for count in centres_in_masks(result, open_film(site / "label" / path.name).pixels)
        ]
        rows.append(
            row("other-site", results, f"{held.count(1)}/{len(held)} masks hold one centre")
        )
        rows.append(row("blank and noise", [analyzer.analyze(p) for p in blank_and_noise()]))
    print(table(("films", "ok", "review", "rejected", ""), rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=Path, required=True, metavar="DIR")
    parser.add_argument("--model", type=Path, metavar="FILE")
    options = parser.parse_args()
    return run_command(lambda: run(options.films, options.model))


if __name__ == "__main__":
    sys.exit(main())
