"""One set of labels, written as each tool writes them."""

import json

import cv2
import numpy as np
from spines import result_of

from runtime.geometry import LEVELS, OUTLINE_ORDER
from train.labels.aasce import write_labelled_film
from train.synthetic import HEIGHT, WIDTH


def save_json(path, fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(fields))
    return path


def save_film(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)
    return path


def outlines(landmarks, names=None, seed=0):
    """(name, polygon) as a person draws them: in any order, from any corner, either way round."""
    rng = np.random.default_rng(seed)
    names = names or ["vertebra"] * len(landmarks)
    return [
        (names[n], np.roll(landmarks[n, OUTLINE_ORDER], rng.integers(4), 0)[:: rng.choice((1, -1))])
        for n in rng.permutation(len(landmarks))
    ]


def shape(label, points, kind="polygon", group=None):
    points = np.reshape(points, (-1, 2)).tolist()
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}}


def labelme(film, shapes, size=(HEIGHT, WIDTH), **fields):
    """Beside the film. `shapes` are LabelMe's own, or `outlines`."""
    content = {
        "version": "7.9.1",
        "flags": {},
        "shapes": [each if isinstance(each, dict) else shape(*each) for each in shapes],
        "imagePath": film.name,
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
    }
    return save_json(film.with_suffix(".json"), content | fields)


def coco(path, annotations_by_film, first_id=1, keypoints=()):
    """Each annotation is a category's name and the annotation's own fields."""
    names = sorted({name for each in annotations_by_film.values() for name, _ in each})
    images, annotations = [], []
    for image, (film, each) in enumerate(annotations_by_film.items(), first_id):
        images.append({"id": image, "width": WIDTH, "height": HEIGHT, "file_name": film})
        for name, fields in each:
            ids = {"id": len(annotations), "image_id": image}
            annotations.append({**ids, "category_id": names.index(name) + first_id, **fields})
    categories = [
        {"id": number, "name": name, "keypoints": list(keypoints)}
        for number, name in enumerate(names, first_id)
    ]
    return save_json(path, {"images": images, "categories": categories, "annotations": annotations})


def polygons(landmarks, names=None):
    return [
        (name, {"segmentation": [p.ravel().tolist()]}) for name, p in outlines(landmarks, names)
    ]


def keypoints(points):
    return {"keypoints": [value for x, y in np.reshape(points, (-1, 2)) for value in (x, y, 2)]}


def as_aasce(root, pixels, landmarks):
    write_labelled_film(root, "training", "a.png", pixels, landmarks)


def as_labelme(root, pixels, landmarks):
    labelme(save_film(root / "a.png", pixels), outlines(landmarks))


def as_labelme_points(root, pixels, landmarks):
    corners = ("TL", "TR", "BL", "BR")
    shapes = [
        shape(f"{level}_{corner}", landmarks[n, k], "point")
        for k, corner in enumerate(corners)
        for n, level in enumerate(LEVELS)
    ]
    save_film(root / "films" / "a.png", pixels)
    labelme(root / "labels" / "a.png", shapes, imagePath="..\\films\\a.png")


def as_labelme_endplates(root, pixels, landmarks):
    plates = landmarks.reshape(-1, 2, 2)
    shapes = [shape("endplate", plate, "line", n // 2) for n, plate in enumerate(plates)]
    labelme(save_film(root / "a.png", pixels), shapes[::2] + shapes[1::2])


def as_cvat(root, pixels, landmarks):
    save_film(root / "images" / "default" / "a.png", pixels)
    coco(root / "annotations" / "instances_default.json", {"a.png": polygons(landmarks, LEVELS)})


def as_cvat_skeletons(root, pixels, landmarks):
    save_film(root / "images" / "Train" / "a.png", pixels)
    skeletons = [("vertebra", {"segmentation": [], **keypoints(each)}) for each in landmarks]
    coco(root / "annotations" / "person_keypoints_Train.json", {"a.png": skeletons}, 1, "1234")


def as_label_studio(root, pixels, landmarks):
    name = "images/0f3a9c1d__7be41a02-a.png"
    save_film(root / name, pixels)
    coco(root / "result.json", {name: polygons(landmarks), "images/other.png": []}, 0)


def as_label_studio_without_films(root, pixels, landmarks):
    save_film(root / "films" / "a b.png", pixels)
    name = "/data/upload/3/7be41a02-a%20b.png"
    coco(root / "result.json", {name: [("default", keypoints(landmarks))]}, 0)


def as_corrected_result(root, pixels, landmarks):
    save_film(root / "a.png", pixels)
    corrected = result_of(landmarks + 3).remeasure(landmarks)
    save_json(root / "out" / "a-0123456789ab.json", corrected.to_dict())


WRITERS = (
    *(as_labelme, as_labelme_points, as_labelme_endplates, as_cvat, as_cvat_skeletons),
    *(as_label_studio, as_label_studio_without_films, as_corrected_result),
)
