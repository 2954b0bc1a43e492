"""COCO's JSON, as CVAT and Label Studio export it: polygons, masks or keypoints."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from runtime.geometry import LEVELS, VERTEBRA_COUNT, Array
from runtime.read.film import check_size
from train.errors import DataError
from train.labels.finder import FilmFinder
from train.labels.findings import Findings
from train.labels.outlines import corners_of_mask, corners_of_outline
from train.labels.shapes import Drawing, Shape, as_points, level_in

# Label Studio puts one of each before a name: on export, and on upload.
LABEL_STUDIO_PREFIX = re.compile(r"[0-9a-f]{8}(__|-)")


def is_coco(fields: dict[str, Any]) -> bool:
    return {"images", "annotations", "categories"} <= fields.keys()


def read_coco(
    file: Path, fields: dict[str, Any], finder: FilmFinder, findings: Findings
) -> list[Drawing]:
    categories = {category["id"]: category for category in fields["categories"]}
    annotations = defaultdict(list)
    for annotation in fields["annotations"]:
        annotations[annotation["image_id"]].append(annotation)
    drawings = []
    for image in fields["images"]:
        name = str(image["file_name"])
        with findings.parsing(f"{file}, for {name}", "a COCO export"):
            shapes = [
                shape
                for annotation in annotations[image["id"]]
                for shape in _shapes(annotation, categories[annotation["category_id"]])
            ]
            if not shapes:
                findings.remark("Films without a label, passed over", name)
                continue
            size = (int(image["height"]), int(image["width"])) if image.get("width") else None
            drawings.append(Drawing(_film(file, name, finder), file, shapes, size))
    return drawings


def _shapes(annotation: dict[str, Any], category: dict[str, Any]) -> Iterator[Shape]:
    name, segmentation = str(category["name"]), annotation.get("segmentation")
    if keypoints := annotation.get("keypoints"):
        yield from _keypoint_shapes(name, keypoints, category.get("keypoints") or ())
    elif isinstance(segmentation, dict):
        yield Shape(name, corners_of_mask(_mask(segmentation)))
    elif segmentation:
        yield Shape(name, corners_of_outline(np.concatenate(list(map(as_points, segmentation)))))
    else:
        raise DataError(f"{name!r} is a box, which shows no tilt; draw a polygon.")


def _keypoint_shapes(name: str, keypoints: list[float], names: Any) -> Iterator[Shape]:
    """Each four make a vertebra. One that lacks a corner is not labelled."""
    if len(keypoints) % 12:
        raise DataError(f"{name!r} has {len(keypoints) // 3} keypoints; a vertebra has four.")
    fours = np.array(keypoints, np.float64).reshape(-1, 4, 3)  # x, y, and 0 where it is absent
    for index, four in enumerate(fours):
        if four[:, 2].all():
            own = level_in(str(names[4 * index])) if len(names) == 4 * len(fours) else None
            by_order = LEVELS[index] if len(fours) == VERTEBRA_COUNT else name
            yield Shape(own or by_order, as_points(four[:, :2]))


def _mask(encoded: dict[str, Any]) -> Array:
    """Runs of zeros and ones by turns, down each column."""
    height, width = encoded["size"]
    check_size(height, width)
    runs = encoded["counts"]
    if isinstance(runs, str):
        raise DataError("A mask is compressed; export polygons, or masks as CVAT does.")
    if sum(runs) != height * width:
        raise DataError("A mask's runs do not fill its size.")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def _film(file: Path, name: str, finder: FilmFinder) -> Path:
    """Label Studio's lie in images/ beside the file, and CVAT's in ../images/SUBSET/."""
    path = PureWindowsPath(name).as_posix()
    images = file.absolute().parent.parent / "images"
    subset = re.sub(r"^(instances|person_keypoints)_", "", file.stem)
    # Without the films, an export names them by their address in the tool.
    spellings = [path, unquote(path.rpartition("?d=")[2])]
    last = spellings[-1].rpartition("/")[2]
    while prefix := LABEL_STUDIO_PREFIX.match(last):
        spellings += [last, last := last[prefix.end() :]]
    return finder.find([file.parent / path, images / subset / path, images / path], spellings)
