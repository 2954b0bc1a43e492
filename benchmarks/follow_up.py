"""How often `compare` flags a spine that has not changed, and one that was bent by 10 degrees.

Each film is its own later visit: cropped, resized and exposed anew, with or without the bend.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from runtime import Analyzer, InputError, Result, compare
from runtime.commands.tools import run_command
from runtime.geometry import Array, centres
from runtime.measure.curves import Ends, measure_curves
from runtime.read import read_film
from train.films import list_films
from train.labels.aasce import read_split
from train.labels.patients import split_by_patient

BEND_DEG = 10.0
TALLEST = 2400  # pixels; a taller film is reduced first, to keep the run short
VALIDATION_SHARE = 0.15


def retaken(pixels: Array, landmarks: Array, rng: np.random.Generator) -> Array:
    """The film under another crop, size and exposure. The crop leaves the spine whole."""
    size = np.array(pixels.shape[::-1])
    first, last = landmarks.min(axis=(0, 1)), landmarks.max(axis=(0, 1))
    margin = np.array([0.04, 0.02]) * (last - first)[1]
    left, top = (rng.random(2) * (first - margin).clip(0)).astype(int)
    right, bottom = size - (rng.random(2) * (size - last - margin).clip(0)).astype(int)
    scale = rng.uniform(0.5, 1.1)
    crop = pixels[top:bottom, left:right]
    tones = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    curve = (np.arange(256, dtype=np.float32) / 255) ** rng.uniform(0.65, 1.5)
    exposed: Array = cv2.LUT(tones, curve * np.float32(255 * rng.uniform(0.7, 1.1)))
    exposed += rng.uniform(0, 5) * rng.standard_normal(exposed.shape, np.float32)
    return exposed.clip(0, 255).astype(np.uint8)


def bent(pixels: Array, landmarks: Array, ends: Ends) -> tuple[Array, Array]:
    """The film and its landmarks, with the curve between `ends` larger by `BEND_DEG`."""
    height, width = pixels.shape
    middle = centres(landmarks)
    top, bottom = middle[list(ends), 1]
    rows = np.arange(height) + 0.5
    # The slope passes from one extreme to the other along the curve, and dies away beyond it.
    phase = ((rows - (top + bottom) / 2) / (bottom - top)).clip(-1.5, 1.5)
    profile = np.where(abs(phase) < 0.5, np.sin(np.pi * phase), np.sin(np.pi * (phase / 2 + 0.25)))
    profile = np.where(phase <= -0.5, np.sin(np.pi * (phase / 2 - 0.25)), profile)
    axis = np.interp(rows, middle[:, 1], middle[:, 0]).mean()

    def source_of(x: Array, y: Array, amount: float) -> tuple[Array, Array]:
        """Each row slides sideways and tilts, so that it stays square to the bent axis."""
        slide = -amount * np.cumsum(profile)
        x = x - np.interp(y, rows, slide - slide.mean())
        return x, y - (x - axis) * amount * np.interp(y, rows, profile)

    def moved(amount: float) -> Array:
        points = landmarks.copy()
        for _ in range(30):
            points += landmarks - np.stack(source_of(points[..., 0], points[..., 1], amount), -1)
        return points

    def gain(amount: float) -> float:
        after, before = (
            measure_curves(points, chosen=[ends], only_chosen=True)[0].angle
            for points in (moved(amount), landmarks)
        )
        return after - before

    amount = max((0.08, -0.08), key=gain)
    for _ in range(4):
        amount *= BEND_DEG / gain(amount)
    x, y = source_of(np.arange(width) + 0.5, rows[:, None], amount)
    map_x, map_y = (x - 0.5).astype(np.float32), (y - 0.5).astype(np.float32)
    return cv2.remap(pixels, map_x, map_y, cv2.INTER_LINEAR), moved(amount)


def pairs(
    analyzer: Analyzer, paths: list[Path], repeats: int
) -> Iterator[tuple[Result, Result, Result]]:
    """The film's result, that of the same spine retaken, and that of the spine bent and retaken."""
    rng = np.random.default_rng(0)
    for path in paths:
        pixels = read_film(path).pixels
        if (scale := TALLEST / len(pixels)) < 1:
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        pixels = cv2.normalize(pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)  # type: ignore[call-overload]
        earlier = analyzer.analyze(pixels)
        if major := earlier.major_curve:
            grown = bent(pixels, earlier.landmarks, major.ends)
            for _ in range(repeats):
                same = analyzer.analyze(retaken(pixels, earlier.landmarks, rng))
                yield earlier, same, analyzer.analyze(retaken(*grown, rng))


def report(name: str, visits: list[tuple[Result, Result, Result]]) -> None:
    print(f"{name}: {len(visits)} pairs of each kind")
    for column, kind in ((1, "the same spine"), (2, f"bent by {BEND_DEG:.0f} degrees")):
        comparisons = []
        for visit in visits:
            try:
                comparisons.append(compare(visit[0], visit[column]))
            except InputError:  # the later film was rejected, or shows too little of the spine
                continue
        flagged = sum(comparison.changed for comparison in comparisons)
        review = sum(comparison.status == "review" for comparison in comparisons)
        line = f"{flagged / len(visits):.1%} flagged, {review / len(visits):.0%} review"
        line += f", {len(visits) - len(comparisons)} refused"
        if column == 1:
            curves = [curve for comparison in comparisons for curve in comparison.curves]
            within = np.mean([abs(curve.change) <= curve.noise for curve in curves])
            noise = np.median([curve.noise for curve in curves])
            major = sum(comparison.major_curve.changed for comparison in comparisons)
            line += f"; {major / len(visits):.1%} flagged in the major curve"
            line += f"; {within:.0%} of curves within their noise (median {noise:.1f} degrees)"
        else:
            change = np.median([comparison.major_curve.change for comparison in comparisons])
            line += f"; the major curve's median change is {change:.1f} degrees"
        print(f"  {kind}: {line}")


def film_sets(root: Path) -> dict[str, list[Path]]:
    validation = split_by_patient(read_split(root / "aasce", "training"), VALIDATION_SHARE)[1]
    return {
        "validation": [film.path for film in validation],
        "uncropped": list_films(root / "uncropped"),
    }


def run(root: Path, model: Path | None, most: int | None, repeats: int) -> None:
    with Analyzer(model) as analyzer:
        for name, paths in film_sets(root).items():
            report(name, list(pairs(analyzer, paths[:most], repeats)))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.follow_up", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds aasce/ and uncropped/")
    parser.add_argument("--model", type=Path, help="ONNX or engine (default: the shipped model)")
    parser.add_argument("--films", type=int, help="at most this many of each set")
    parser.add_argument("--repeats", type=int, default=3, help="pairs of each kind for a film")
    options = parser.parse_args(argv)
    return run_command(lambda: run(options.data, options.model, options.films, options.repeats))


if __name__ == "__main__":
    sys.exit(main())
