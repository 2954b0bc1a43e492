"""Resident memory over a long run of films of many sizes and forms. Needs Linux."""

import argparse
from itertools import cycle, islice
from pathlib import Path

from benchmarks.dicom_files import dicom_bytes, dicom_dataset
from benchmarks.timing import megabytes
from runtime import Analyzer
from runtime.read import read_film
from train.films import list_films

SETTLING_FILMS = 100
DIFFERENT_FILMS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=Path, required=True, metavar="DIR")
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()

    sources = []
    for path in list_films(options.films)[:DIFFERENT_FILMS]:
        pixels = read_film(path).pixels
        sources += [path, pixels, dicom_bytes(dicom_dataset(pixels))]
    with Analyzer() as analyzer:
        films, resident = cycle(sources), []
        for count in (SETTLING_FILMS, max(options.count - SETTLING_FILMS, 0)):
            for source in islice(films, count):
                analyzer.analyze(source).to_json()
            resident.append(megabytes("VmRSS"))
    growth = resident[1] - resident[0]
    print(f"From film {SETTLING_FILMS} to film {options.count}, it changed by {growth:+.1f} MB.")


if __name__ == "__main__":
    main()
