"""vldet's own JSON, once a person has corrected it."""

import json
import re
from pathlib import Path
from typing import Any

from runtime.commands.out_folder import RECORD
from runtime.result import Result
from runtime.write.labelme import UNKNOWN_LEVEL
from train.errors import DataError
from train.films import file_digest
from train.labels.finder import FilmFinder
from train.labels.shapes import Drawing, Shape

OUTPUT_SUFFIX = re.compile(r"-[0-9a-f]{12}$")  # what `--out` adds to a film's name


def is_result(fields: dict[str, Any]) -> bool:
    return "format" in fields and "status" in fields


def read_result(file: Path, fields: dict[str, Any], finder: FilmFinder) -> Drawing | None:
    """None for a result that no person has edited."""
    if fields["status"] == "error" or not (result := Result.from_dict(fields)).edited:
        return None
    stem = file.name.removesuffix(f".{RECORD}")
    # A correction that was saved over an output has lost its `source`, but the state has not.
    state_path = file.with_name(f".{stem}.state")
    state = json.loads(state_path.read_bytes()) if state_path.is_file() else {}
    sources = [source for each in (state, fields) if (source := each.get("source"))]
    places = [start / source for source in sources for start in (file.parent, Path())]
    film = finder.find(places, [*sources, OUTPUT_SUFFIX.sub("", stem)], beside=file)
    if not file_digest(film).startswith(state.get("film") or ""):
        raise DataError(f"{film} has changed since it was measured.")

    names = result.levels or [UNKNOWN_LEVEL] * len(result.landmarks)
    shapes = list(map(Shape, names, result.landmarks))
    # Format 1 did not keep the model's landmarks beside the corrected ones.
    drafted = result.observed.landmarks if fields["format"] > 1 else None
    return Drawing(film, file, shapes, None, result, drafted)
