"""A result as a LabelMe file: a draft to correct, and then to train on."""

import json
import os
from pathlib import Path

from ..geometry import OUTLINE_ORDER
from ..measure.measurement import Measurement
from ..measure.stored import to_fields

DRAFT_FORMAT = 1
DRAFT_KEY = "vldet"  # LabelMe keeps a top-level key that it does not know
LABELME_VERSION = "7.9.1"  # whose layout this is
UNKNOWN_LEVEL = "unknown"


def labelme_json(result: Measurement, film_path: Path, out_path: Path) -> bytes:
    """One four-cornered polygon for each vertebra, drawn on the PNG that has `out_path`'s name.

    The result goes along. It tells training how the film was read, and which corners a person
    has moved since.
    """
    names = result.levels or [UNKNOWN_LEVEL] * len(result.landmarks)
    is_corrected = result.choices is not None and result.choices.landmarks is not None
    draft = {
        "version": LABELME_VERSION,
        "flags": {"model-labelled": not is_corrected},
        "shapes": [
            {
                "label": name,
                "points": corners[OUTLINE_ORDER].tolist(),
                "group_id": None,
                "description": "",
                "shape_type": "polygon",
                "flags": {},
                "mask": None,
            }
            for name, corners in zip(names, result.landmarks, strict=True)
        ],
        "imagePath": out_path.with_suffix(".png").name,
        "imageData": None,
        "imageHeight": result.image.height,
        "imageWidth": result.image.width,
        DRAFT_KEY: {
            "format": DRAFT_FORMAT,
            "film": _way_to(film_path, out_path.parent),
            "result": to_fields(result),
        },
    }
    return json.dumps(draft, indent=1).encode()


def _way_to(film: Path, folder: Path) -> str:
    # ".." leaves the folder that a link leads to, so the way starts from there.
    film, folder = film.parent.resolve() / film.name, folder.resolve()
    is_on_one_drive = film.anchor == folder.anchor
    return Path(os.path.relpath(film, folder) if is_on_one_drive else film).as_posix()
