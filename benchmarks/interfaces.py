"""Time the default model through each way in and out, on small and large films."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydicom import uid

from benchmarks.common import SHIPPED_CHECKPOINT, film_paths, table
from benchmarks.dicom_files import dicom_bytes, dicom_dataset
from runtime import Analyzer
from runtime.geometry import Array
from runtime.read import read_film
from runtime.read.film import Film
from train.backend import has_bfloat16
from train.checkpoint import Checkpoint
from train.config import PRESETS
from train.dataset import Epoch, load_examples
from train.extra_films import is_held_back, write_drawn_films
from train.films import list_films, open_film
from train.fit import Run
from train.labels.aasce import read_split

LARGE_PIXELS = 13e6
SYNTAXES = {
    "plain": uid.ExplicitVRLittleEndian,
    "JPEG Lossless": uid.JPEGLosslessSV1,
    "JPEG 2000": uid.JPEG2000Lossless,
}
Row = tuple[str, str]


def whole_films(large: Path | None, films: Sequence[Film]) -> list[Array]:
    """Head-to-hip films of 13 megapixels: those that training held back, or else drawn ones."""
    if large:
        paths = list_films(large)
        whole = [open_film(path).pixels for path in list(filter(is_held_back, paths)) or paths]
    else:
        whole = [np.pad(film.pixels, ((700, 700), (250, 250))) for film in films[:4]]
    return [_resized(pixels, LARGE_PIXELS) for pixels in whole]


def interface_table(
    films: Sequence[Film], data: Path | None, big: list[Array], baseline_ms: float, folder: Path
) -> str:
    if data:
        paths = film_paths(data)
    else:
        paths = [folder / f"drawn{n}.jpg" for n in range(128)]
        for n, path in enumerate(paths):
            cv2.imwrite(str(path), films[n % len(films)].pixels)

    with Analyzer() as analyzer:
        analyzer.warmup()
        rows = [
            *_arrays(analyzer, big, baseline_ms),
            *_files(analyzer, films[0].pixels, big[0]),
            *_processes(paths, baseline_ms, folder),
            *_training(folder),
        ]
    return table(("interface", "measured"), rows)


def _resized(pixels: Array, count: float) -> Array:
    scale = (count / pixels.size) ** 0.5
    return cv2.resize(pixels, None, fx=scale, fy=scale)


def _twelve_bits(pixels: Array) -> Array:
    """With noise in the four new bits, as a detector has, so that codecs have real work."""
    noise = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16)
    return _eight_bits(pixels).astype(np.uint16) * 16 + noise


def _eight_bits(pixels: Array) -> Array:
    return (
        pixels
        if pixels.dtype == np.uint8
        else cv2.convertScaleAbs(pixels, alpha=255 / pixels.max())
    )


def median_ms(jobs: Iterable[Callable[[], Any]], rounds: int = 3) -> float:
    """Making a job is not timed. More than one round needs a sequence."""
    seconds = []
    for job in chain(*[jobs] * rounds):
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


def _working_megabytes(job: Callable[[], Any]) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _arrays(analyzer: Analyzer, big: list[Array], baseline_ms: float) -> Iterator[Row]:
    for depth, convert in ((8, _eight_bits), (16, _twelve_bits)):
        jobs = [partial(analyzer.analyze, convert(pixels)) for pixels in big]
        ms = median_ms(jobs)
        yield f"13-megapixel array, {depth}-bit", f"{ms:.1f} ms, {baseline_ms / ms:.1f}x"
        huge = partial(analyzer.analyze, convert(_resized(big[0], 10 * LARGE_PIXELS)))
        huge_ms, huge_mb = median_ms([huge]), _working_megabytes(huge)
        growth = huge_ms / median_ms(jobs[:1]), huge_mb / _working_megabytes(jobs[0])
        yield (
            f"130-megapixel array, {depth}-bit",
            f"{huge_ms:.0f} ms and {huge_mb:.0f} MB beside the film: "
            f"{growth[0]:.1f}x and {growth[1]:.1f}x the same film's at 13",
        )


def _files(analyzer: Analyzer, small: Array, big: Array) -> Iterator[Row]:
    def row(name: str, job: Callable[[Any], Any], sources: Sequence[Any]) -> Row:
        job(sources[0])  # loads the libraries
        first, second = (median_ms([partial(job, source)]) for source in sources)
        return name, f"{first:.0f} ms at {small.size / 1e6:.1f} megapixels, {second:.0f} ms at 13"

    deep = [_twelve_bits(pixels) for pixels in (small, big)]
    jpegs = [cv2.imencode(".jpg", _eight_bits(pixels))[1].tobytes() for pixels in (small, big)]
    yield row("JPEG", analyzer.analyze, jpegs)
    yield row("16-bit PNG", analyzer.analyze, [cv2.imencode(".png", p)[1].tobytes() for p in deep])
    for name, syntax in SYNTAXES.items():
        files = [dicom_bytes(dicom_dataset(pixels, syntax, bits=12)) for pixels in deep]
        yield row(f"DICOM, {name}", analyzer.analyze, files)

    films = [read_film(dicom_dataset(pixels, bits=12)) for pixels in deep]
    measured = [(analyzer.analyze(film), film) for film in films]
    yield row("overlay", lambda pair: pair[0].overlay_png(pair[1]), measured)
    yield row("structured report", lambda pair: pair[0].structured_report(pair[1]), measured)
    yield row("secondary capture", lambda pair: pair[0].secondary_capture(pair[1]), measured)


def python_ms(*arguments: object, rounds: int) -> float:
    command = [sys.executable, *map(str, arguments)]
    job = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return median_ms([job], rounds)


def command_ms_a_film(paths: list[Path], start_up_ms: float, rounds: int) -> float:
    """`start_up_ms` is the command's time for the first film alone."""
    return (python_ms("-m", "runtime", *paths, "--json", rounds=rounds) - start_up_ms) / (
        len(paths) - 1
    )


def _processes(paths: list[Path], baseline_ms: float, folder: Path) -> Iterator[Row]:
    imports = python_ms("-c", "import numpy, cv2, onnxruntime", rounds=9)
    one = python_ms("-m", "runtime", paths[0], "--json", rounds=9)
    yield (
        "new process to first result",
        f"{one:.0f} ms, {one / imports:.1f}x the {imports:.0f} ms of the three imports",
    )
    if len(paths) > 1:
        each = command_ms_a_film(paths, one, rounds=3)
        yield "vldet DIR --json", f"{1000 / each:.0f} films a second, {baseline_ms / each:.1f}x"
    for precision in ("fp32", "int8"):
        options = ("--ckpt", SHIPPED_CHECKPOINT, "--precision", precision, "--out", folder / "x")
        seconds = python_ms("-m", "export.onnx", *options, rounds=1) / 1000
        yield f"export.onnx, {precision}", f"{seconds:.1f} s"


def _training(folder: Path) -> Iterator[Row]:
    config, recipe = PRESETS["edge"]
    write_drawn_films(folder, "training", range(12))
    examples = load_examples(read_split(folder, "training"), config.input_height)
    run = Run(Checkpoint.load(SHIPPED_CHECKPOINT), recipe, "cpu", has_bfloat16("cpu"))
    for copies in (1, 2, 16):  # the first warms up
        log = run.train_epoch(Epoch(examples * copies, config, recipe, 0))
        if copies > 1:
            yield (
                f"training epoch, {copies * len(examples)} drawn films",
                f"{log['seconds']:.1f} s, {log['data_seconds'] / log['seconds']:.0%} of it on data",
            )
