"""Time an uncompressed 13-megapixel film from the start of storescu until the PACS has its report
and its overlay."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .hospital import MISSING, Node, Pacs, dcmtk, example_pixels, frontal_film

HEIGHT, WIDTH = 5600, 2400
TARGET_S = 0.5
STAGES = ("acknowledged", "report in the PACS", "overlay in the PACS")


def time_film(film: Path, node: Node, pacs: Pacs) -> list[float]:
    """Seconds to each of `STAGES`."""
    before, start = pacs.count(), time.perf_counter()
    dcmtk("storescu", node.port, film).check_returncode()
    times = [time.perf_counter() - start]
    for stored in (1, 2):
        while pacs.count() < before + stored:
            if time.perf_counter() - start > 60:
                raise TimeoutError(f"The PACS got nothing:\n{node.log.read_text()}")
            time.sleep(0.01)
        times.append(time.perf_counter() - start)
    return times


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.node_latency", description=__doc__)
    parser.add_argument("--films", type=int, default=20)
    options = parser.parse_args(argv)
    if MISSING:
        parser.error(MISSING)
    pixels = example_pixels(HEIGHT, WIDTH).astype(np.uint16) << 4
    times = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Pacs((folder := Path(scratch)) / "pacs") as pacs,
        Node(folder / "node", pacs.address) as node,
    ):
        for _ in range(options.films):
            frontal_film(pixels, bits=12).save_as(folder / "film.dcm", enforce_file_format=True)
            time.sleep(0.3)  # for the film before to be quite finished
            times.append(time_film(folder / "film.dcm", node, pacs))
    print(f"{options.films} films of {WIDTH} x {HEIGHT} pixels at 16 bits; ms from sending")
    print(f"{'':20}  {'first':>6}  {'median':>6}  {'worst':>6}")
    for stage, seconds in zip(STAGES, np.transpose(times), strict=True):
        figures = (seconds[0], np.median(seconds), seconds.max())
        print(f"{stage:20}" + "".join(f"  {1000 * figure:6.0f}" for figure in figures))
    return int(np.median(np.array(times)[:, -1]) > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
