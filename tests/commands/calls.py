"""What the command's tests share."""

import csv
from pathlib import Path

from runtime import Result

STORED = Path(__file__).with_name("stored")  # written by vldet 0.1


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def rows(table="all.csv"):
    with open(table, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def correct(line):
    """Save a correction over a film's record, as the manual shows."""
    record = Path(line["outputs"][-1])
    corrected = Result.from_json(record.read_text()).remeasure(end_vertebrae=[(3, 9)])
    record.write_text(corrected.to_json())
    return record, corrected
