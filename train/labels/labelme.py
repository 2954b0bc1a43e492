"""LabelMe's JSON, one file a film, and vldet's drafts in that form."""

import base64
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from runtime.result import Result
from runtime.write.labelme import DRAFT_FORMAT, DRAFT_KEY
from train.errors import DataError
from train.labels.finder import FilmFinder
from train.labels.outlines import corners_of_mask, corners_of_outline
from train.labels.shapes import Drawing, Point, Shape, as_points, shapes_of_points

OUTLINES = ("polygon", "oriented_rectangle", "linestrip")
POINTS = ("point", "points", "line")  # a line is an endplate


def is_labelme(fields: dict[str, Any]) -> bool:
    return "shapes" in fields and "imagePath" in fields


def read_labelme(file: Path, fields: dict[str, Any], finder: FilmFinder) -> Drawing:
    shapes, points = [], []
    for shape in fields["shapes"]:
        name, kind = str(shape["label"]), shape.get("shape_type") or "polygon"
        positions = as_points(shape["points"])
        if kind in OUTLINES:
            shapes.append(Shape(name, corners_of_outline(positions)))
        elif kind in POINTS:
            points += [Point(name, shape.get("group_id"), position) for position in positions]
        elif kind == "mask":  # a PNG of the box that the two points span
            png = np.frombuffer(base64.b64decode(shape["mask"]) or b"\0", np.uint8)
            if (mask := cv2.imdecode(png, cv2.IMREAD_GRAYSCALE)) is None:
                raise DataError(f"The mask of {name!r} is damaged.")
            shapes.append(Shape(name, corners_of_mask(mask) + np.floor(positions.min(axis=0))))
        else:
            raise DataError(f"{name!r} is a {kind}, which shows no tilt; draw a polygon.")
    shapes += shapes_of_points(points)
    height, width = fields.get("imageHeight"), fields.get("imageWidth")
    size = (int(height), int(width)) if height and width else None

    if (own := fields.get(DRAFT_KEY)) is None:
        picture = PureWindowsPath(fields["imagePath"])  # it takes both kinds of slash
        film = finder.find([file.parent / picture.as_posix(), file.with_name(picture.name)])
        return Drawing(film, file, shapes, size)
    if own["format"] > DRAFT_FORMAT:
        raise DataError(f"The draft has format {own['format']}; upgrade vldet.")
    draft = Result.from_dict(own["result"])
    film = finder.find([file.parent / own["film"]], [own["film"]])
    return Drawing(film, file, shapes, size, draft, draft.observed.landmarks)
