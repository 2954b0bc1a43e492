"""What `vldet validate` adds to measuring: python -m benchmarks.validation FILM [--rows 10000]

The folder holds links to the one film, and the table is a workbook with three readers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from openpyxl import Workbook


def make_site(folder: Path, film: Path, rows: int) -> None:
    (folder / "films").mkdir(parents=True)
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["film", "reader 1", "reader 2", "reader 3"])
    rng = np.random.default_rng(0)
    for index in range(rows):
        (folder / "films" / f"film-{index}{film.suffix}").symlink_to(film.resolve())
        angles = rng.uniform(10, 60) + rng.uniform(-4, 4, 3)
        sheet.append([f"film-{index}", *angles.round(1).tolist()])
    workbook.save(folder / "table.xlsx")


def seconds_and_megabytes(*arguments: str | Path) -> tuple[float, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "runtime", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("film", type=Path)
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (max(options.rows // 10, 1), options.rows):
            site = Path(scratch, str(rows))
            make_site(site, options.film, rows)
            files = "--reference", site / "table.xlsx", "--report", site / "report.html"
            plain, plain_peak = seconds_and_megabytes(site / "films")
            whole, peak = seconds_and_megabytes("validate", site / "films", *files)
            print(
                f"{rows} rows: measuring {plain:.1f} s and {plain_peak:.0f} MB; validating with a "
                f"report {whole:.1f} s ({whole / plain - 1:+.1%}) and {peak:.0f} MB"
            )


if __name__ == "__main__":
    main()
