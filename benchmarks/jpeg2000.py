"""Reduced against full decoding of JPEG 2000 DICOM: python -m benchmarks.jpeg2000 FOLDER

Each film is resized to 13 megapixels and stored losslessly at 12 bits, with noise in the low four.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from pydicom import uid

from runtime import Analyzer
from runtime.read import read_film

from .dicom_files import dicom_bytes, dicom_dataset

MEGAPIXELS = 13
TIMED_ELSEWHERE = """
import sys, time
from runtime import Analyzer
analyzer = Analyzer()
analyzer.analyze(sys.argv[1])
for path in sys.argv[1:]:
    started = time.perf_counter()
    analyzer.analyze(path)
    print(1000 * (time.perf_counter() - started))
"""


def large_dicom(path: Path) -> bytes:
    pixels = read_film(path, full_size=True).pixels.astype(np.float32)
    zoom = (MEGAPIXELS * 1e6 / pixels.size) ** 0.5
    pixels = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
    noise = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16)
    deep = (pixels * (4080 / pixels.max())).astype(np.uint16) + noise
    return dicom_bytes(dicom_dataset(deep, uid.JPEG2000Lossless, bits=12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of whole films")
    parser.add_argument("--most", type=int, default=20, help="films")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another version to time")
    options = parser.parse_args()
    times: dict[str, list[float]] = {"reduced": [], "full": []}
    moves, files = [], []
    with tempfile.TemporaryDirectory() as scratch, Analyzer() as analyzer:
        analyzer.warmup()
        for path in sorted(options.folder.iterdir())[: options.most]:
            files.append(Path(scratch, path.name))
            files[-1].write_bytes(large_dicom(path))
            angles = []
            for name, taken in times.items():
                started = time.perf_counter()
                film = read_film(files[-1], threads=analyzer.threads, full_size=name == "full")
                angles.append(analyzer.analyze(film).cobb_angle)
                taken.append(1000 * (time.perf_counter() - started))
            moves.append(abs(np.subtract(*np.array(angles, dtype=float))))
        if options.against:
            command = [sys.executable, "-c", TIMED_ELSEWHERE, *map(str, files)]
            printed = subprocess.check_output(command, cwd=options.against)
            times["the other version"] = list(map(float, printed.split()))
    for name, taken in times.items():
        share = np.median(times["reduced"]) / np.median(taken)
        print(f"{name}: median {np.median(taken):.0f} ms; reduced takes {share:.0%} of that")
    print(
        f"{len(moves)} films on {analyzer.threads} threads, {np.isnan(moves).sum()} rejected: the "
        f"Cobb angle moves by {np.nanmean(moves):.2f} degrees on average, {np.nanmax(moves):.2f} "
        "at most"
    )


if __name__ == "__main__":
    main()
