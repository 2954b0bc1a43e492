"""Reading, checking and splitting labels."""

import base64
import json
import shutil
from argparse import Namespace
from pathlib import Path

import cv2
import label_files as files
import numpy as np
import pytest
from conftest import small_config
from forms import dicom
from label_files import coco, labelme, outlines, save_film, save_json, shape
from scipy.io import savemat
from spines import TRUE, rejected, result_of

from runtime.commands import main as vldet
from runtime.geometry import LEVELS, OUTLINE_ORDER, endplates, tilt_deg
from runtime.read.film import turn_points
from runtime.write.labelme import labelme_json
from train.config import PRESETS
from train.dataset import Epoch, load_examples
from train.errors import DataError
from train.labels import read_labels
from train.labels.aasce import published_angles, read_split, write_labelled_film
from train.labels.outlines import corners_of_mask, corners_of_outline
from train.labels.patients import split_by_patient
from train.labels.repair import PastRepair, repair
from train.splits import read_sides
from train.synthetic import HEIGHT, WIDTH, spine_landmarks


def grey(shade=0):
    return np.full((HEIGHT, WIDTH), shade, np.uint8)


def read_one(folder, shapes):
    labelme(save_film(folder / "a.png", grey()), shapes)
    (film,) = read_labels(folder)
    return film


def targets_in(folder):
    config = small_config()
    examples = load_examples(read_labels(folder), config.input_height)
    return Epoch(examples, config, PRESETS["edge"][1], 0)[0]


@pytest.fixture(scope="module")
def aasce_targets(tmp_path_factory, drawn):
    root = tmp_path_factory.mktemp("aasce")
    files.as_aasce(root, drawn, TRUE)
    return targets_in(root)


@pytest.mark.parametrize("write", files.WRITERS, ids=lambda write: write.__name__)
def test_the_same_labels_in_every_format_give_the_same_targets(
    write, aasce_targets, drawn, tmp_path
):
    write(tmp_path, drawn, TRUE)
    assert aasce_targets["mask"].sum() > 40
    np.testing.assert_equal(targets_in(tmp_path), aasce_targets)


@pytest.mark.parametrize("told_by", ["header", "draft"])
def test_a_turned_dark_film_trains_as_the_upright_one(told_by, aasce_targets, drawn, tmp_path):
    stored, label = ~np.rot90(drawn), turn_points(TRUE, WIDTH, HEIGHT, 1)
    if told_by == "header":
        tags = {"PatientOrientation": ["F", "R"], "PhotometricInterpretation": "MONOCHROME1"}
        (tmp_path / "a.dcm").write_bytes(dicom(stored, **tags))
        labelme(tmp_path / "a.dcm", outlines(label), stored.shape)
    else:
        image = {"width": HEIGHT, "height": WIDTH, "quarter_turns": 3, "inverted": True}
        film, draft = save_film(tmp_path / "a.png", stored), tmp_path / "a.labelme.json"
        draft.write_bytes(labelme_json(result_of(label, image), film, draft))
    for name, target in targets_in(tmp_path).items():
        np.testing.assert_allclose(target, aasce_targets[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_corners_find_their_order_however_tilted(seed, tmp_path):
    rng = np.random.default_rng(seed)
    landmarks = spine_landmarks(58 * np.sin(np.arange(17) * 0.55 + rng.uniform(0, 7)))
    found = read_one(tmp_path, outlines(landmarks, seed=seed))
    np.testing.assert_array_equal(found.landmarks, landmarks)


@pytest.mark.parametrize(
    ("kept", "names", "places", "knows_levels"),
    [
        ([4, 5, 6], ["Th5", "t06", "T7 body"], (4, 5, 6), True),
        ([11, 12, 13, 15], ["v", "L1", "v", "v"], (11, 12, 13, 15), True),
        ([3, 4, 5, 7, 8], None, (0, 1, 2, 4, 5), False),
        ([0, 1, 2], ["C7", "T1", "T2"], (0, 1), True),
        ([14, 15, 16], ["L4", "L5", "L6"], (0, 1, 2), False),
        (range(17), ["unknown"] * 17, tuple(range(17)), False),
    ],
)
def test_levels_come_from_names_and_spacing(kept, names, places, knows_levels, tmp_path):
    film = read_one(tmp_path, outlines(TRUE[list(kept)], names))
    assert (film.places, film.knows_levels) == (places, knows_levels)


def rounded_mask(corners):
    mask = grey()
    outline = np.round((corners[OUTLINE_ORDER] - 0.5) * 16).astype(np.int32)
    cv2.fillConvexPoly(mask, outline, 1, shift=4)
    return cv2.morphologyEx(
        mask, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    )


def test_masks_and_outlines_give_their_corners(tmp_path):
    masks = [rounded_mask(corners) for corners in TRUE[8:13]]
    x, y, width, height = cv2.boundingRect(masks[0])
    png = cv2.imencode(".png", masks[0][y : y + height, x : x + width])[1]
    box = shape("T9", [(x, y), (x + width - 1, y + height - 1)], "mask")
    shapes = [{**box, "mask": base64.b64encode(png).decode()}]
    shapes += [shape("v", corners_of_mask(mask)) for mask in masks[1:]]
    from_labelme = read_one(tmp_path / "labelme", shapes).landmarks

    def runs(mask):
        changes = 1 + np.flatnonzero(np.diff(mask.T.ravel()))
        return {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": mask.shape}

    save_film(tmp_path / "coco" / "a.png", grey())
    coco(tmp_path / "coco" / "x.json", {"a.png": [("v", {"segmentation": runs(m)}) for m in masks]})
    from_coco = read_labels(tmp_path / "coco")[0].landmarks
    assert from_labelme == pytest.approx(from_coco, abs=0.05)
    assert from_coco == pytest.approx(TRUE[8:13], abs=2)
    assert tilt_deg(endplates(from_coco)) == pytest.approx(tilt_deg(endplates(TRUE[8:13])), abs=1)

    ring = TRUE[5, OUTLINE_ORDER]
    found = corners_of_outline(np.array([ring[0], ring[:2].mean(axis=0), *ring[1:], ring[0]]))
    assert found[found[:, 0].argsort()] == pytest.approx(ring[ring[:, 0].argsort()], abs=0.01)


def test_one_message_lists_each_bad_file_with_its_cause(tmp_path):
    upside_down = list(LEVELS[::-1])
    crossed = TRUE.copy()
    crossed[2:9, 1, 1] -= 45
    bad = {
        "box": ([shape("T1", TRUE[0, ::3], "rectangle")], "is a rectangle, which shows no tilt"),
        "triangle": ([("T1", TRUE[0, :3])], "has 3 corners"),
        "points": ([shape("T1", p, "point") for p in TRUE[0, :3]], "3 points go with"),
        "single": (outlines(TRUE[:1]), "It has 1 vertebrae"),
        "many": (outlines(np.concatenate([TRUE, TRUE[:1] - (0, 50)])), "It has 18 vertebrae"),
        "twice": (outlines(TRUE[[0, *range(16)]]), "is labelled twice"),
        "order": (outlines(TRUE, upside_down), "levels must run down from T1 to L5"),
        "same": (outlines(TRUE[:3], ["T1", "T2", "T2"]), "each once"),
        "sideways": (outlines(TRUE[..., ::-1]), "runs across the film"),
        "outside": (outlines(TRUE * 2), "reaches past the film's 540 x 1400"),
        "fractions": (outlines(TRUE / (WIDTH, WIDTH * 3)), "fractions"),
        "nan": (outlines(TRUE * np.nan), "NaN"),
        "misshapen": (outlines(crossed), "are misshapen"),
        "malformed": ([{"label": "T1"}], "KeyError('points')"),
    }
    for name, (shapes, _) in bad.items():
        labelme(save_film(tmp_path / f"{name}.png", grey()), shapes)
    labelme(save_film(tmp_path / "resized.png", grey()[:700]), outlines(TRUE))
    labelme(tmp_path / "lost.png", outlines(TRUE))
    labelme(tmp_path / "damaged.png", outlines(TRUE))
    (tmp_path / "damaged.png").write_text("text")
    (tmp_path / "cut.json").write_text('{"shapes": [')
    save_json(tmp_path / "typed.json", result_of().to_dict() | {"cobb_angle": 5})
    coco(
        tmp_path / "boxes.json", {"good.png": [("T1", {"segmentation": [], "bbox": [1, 2, 3, 4]})]}
    )
    labelme(save_film(tmp_path / "good.png", grey()), outlines(TRUE))
    causes = {name: cause for name, (_, cause) in bad.items()} | {
        "resized": "drawn on 540 x 1400 pixels, and the film has 540 x 700",
        "lost": "lost.png is missing",
        "damaged": "damaged.png: ",
        "cut": "not JSON",
        "typed": "contradict the landmarks",
        "boxes": "is a box",
    }
    with pytest.raises(DataError) as refusal:
        read_labels(tmp_path)
    lines = {Path(line.split(".json")[0]).name: line for line in str(refusal.value).split("\n")[1:]}
    assert lines.keys() == causes.keys()
    assert not [line for name, line in lines.items() if causes[name] not in line]


def test_damaged_json_is_refused_or_read_and_never_crashes(tmp_path):
    def places(value):
        keys = value if isinstance(value, dict) else range(min(len(value), 2))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    for write in (files.as_labelme, files.as_cvat, files.as_cvat_skeletons):
        write(root := tmp_path / write.__name__, grey()[:8, :8], TRUE)
        (file,) = root.rglob("*.json")
        fields = json.loads(file.read_text())
        for parent, key in list(places(fields)):
            sound = parent[key]
            for parent[key] in (None, "x", [], {"a": 1}, -1e300):
                save_json(file, fields)
                with pytest.raises(DataError):  # at the latest, for the film's size
                    read_labels(root)
            parent[key] = sound


def test_a_bad_aasce_set_names_each_file_and_the_layout(tmp_path):
    damages = {
        "is missing": lambda label: label.unlink(),
        "not a MATLAB file": lambda label: label.write_text("text"),
        "has shape (60, 2)": lambda label: savemat(label, {"p2": np.ones((60, 2))}),
        "holds fractions": lambda label: savemat(label, {"p2": np.ones((68, 2))}),
        "reaches past": lambda label: savemat(label, {"p2": TRUE.reshape(-1, 2)[:, ::-1]}),
    }
    for number, damage in enumerate(damages.values()):
        write_labelled_film(tmp_path, "training", f"{number}.png", grey(), TRUE)
        damage(tmp_path / "labels" / "training" / f"{number}.png.mat")
    with pytest.raises(DataError, match="DIR/labels/<split>/<film>.mat") as refusal:
        read_labels(tmp_path)
    for number, (cause, line) in enumerate(
        zip(damages, str(refusal.value).split("\n")[1:-1], strict=True)
    ):
        assert f"{number}.png.mat" in line and cause in line
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(DataError, match="training is not a folder"):
        read_labels(tmp_path)


def test_labels_are_repaired_or_dropped_by_rule():
    muddled = TRUE[np.random.default_rng(0).permutation(17)]
    muddled[3], muddled[5] = muddled[3, [0, 1, 3, 2]], muddled[5, [2, 3, 0, 1]]
    fixed, trusted = repair(muddled, range(17))
    assert np.array_equal(fixed, TRUE) and trusted.all()
    stray = TRUE.copy()
    stray[7, 1, 1] -= 70
    assert np.flatnonzero(~repair(stray, range(17))[1]).tolist() == [7]
    assert repair(TRUE[[0, 1, 16]], [0, 1, 16])[1].all()
    with pytest.raises(PastRepair, match="labelled twice"):
        repair(TRUE[[0, *range(16)]], range(17))


def test_angle_tables_as_spreadsheets_save_them(tmp_path):
    folder = tmp_path / "labels" / "test"
    folder.mkdir(parents=True)
    (folder / "filenames.csv").write_bytes(b'\xef\xbb\xbf"a b.jpg"\r\nc.jpg\r\n\r\n')
    (folder / "angles.csv").write_bytes(b'\xef\xbb\xbf"1.5",2,3\r\n4,5,6\r\n')
    angles = published_angles(tmp_path, "test")
    assert {name: row.tolist() for name, row in angles.items()} == {
        "a b.jpg": [1.5, 2, 3],
        "c.jpg": [4, 5, 6],
    }
    for text in ("1.5;2;3\n4;5;6\n;;", "1.5\t2\t3\n4\t5\t6", "1.5,2,3,\n4,5,6,\n"):
        (folder / "angles.csv").write_text(text)
        assert published_angles(tmp_path, "test")["a b.jpg"].tolist() == [1.5, 2, 3]
    for text in ("1,5;2,0;3,0\n4;5;6\n", "NaN,2,3\n4,5,6", "1,,3\n4,5,6"):
        (folder / "angles.csv").write_text(text)
        with pytest.raises(DataError, match="three angles"):
            published_angles(tmp_path, "test")


def test_the_split_keeps_patients_apart_and_leaves_leaks_out(films):
    training, validation = split_by_patient(read_split(films / "aasce", "training"), 0.15)
    sides = [{film.patient for film in side} for side in (training, validation)]
    tested = {film.patient for film in read_split(films / "aasce", "test")}
    assert (len(training), len(validation)) == (392, 70)
    assert not sides[0] & sides[1]
    assert not (sides[0] | sides[1]) & (tested | {"aasce-238", "aasce-141", "aasce-coronal12"})


def labelled_films(folder, count):
    for number in range(count):
        labelme(save_film(folder / f"IMG_{number:04}.png", grey(number)), outlines(TRUE))


def patients_in(folder, table=None):
    return [film.patient for film in read_labels(folder, table)]


def test_names_are_not_patients_but_copies_are(tmp_path, capsys):
    labelled_films(tmp_path, 3)
    labelme(save_film(tmp_path / "copy.png", grey(0)), outlines(TRUE))
    first, second, third, copy = patients_in(tmp_path)
    assert len({first, second, third}) == 3 and copy == first
    assert "Films that name no patient" in capsys.readouterr().out


def test_patients_come_from_the_header_or_a_table(tmp_path):
    labelled_films(tmp_path, 2)
    for name, patient in (("x", "p7"), ("y", "p7"), ("z", "anonymous")):
        (tmp_path / f"{name}.dcm").write_bytes(dicom(grey(), PatientID=patient))
        labelme(tmp_path / f"{name}.dcm", outlines(TRUE))
    assert patients_in(tmp_path)[2:] == ["P7", "P7", "ANONYMOUS"]
    rows = "\ufeffFile;Age;Patient ID\r\nIMG_0000;12;p7\r\nz.dcm;14;8\r\n"
    (tmp_path / "patients.csv").write_text(rows)
    with pytest.raises(DataError, match="IMG_0001.png: Neither .* names its patient"):
        read_labels(tmp_path)
    (tmp_path / "other.csv").write_text(rows + "img_0001.png;14;8\r\n")
    assert patients_in(tmp_path, tmp_path / "other.csv") == ["P7", "8", "P7", "P7", "8"]
    for side in split_by_patient(read_labels(tmp_path, tmp_path / "other.csv")):
        assert len({film.patient for film in side}) == 1


def test_extra_films_train_once_for_each_mention_and_never_leak(tmp_path):
    labelled_films(tmp_path / "data", 3)
    labelled_films(tmp_path / "extra", 4)  # copies of those three, and one more
    options = Namespace(data=tmp_path / "data", patients=None, validation_share=0.15)
    training, (validating,) = read_sides(options, [tmp_path / "extra"] * 2)
    assert len(training) == 2 + 2 * 3
    assert validating.path.name not in {film.path.name for film in training}


def write_draft(folder, name, result, shade=0, change=lambda fields: None):
    film = save_film(folder / "films" / f"{name}.png", grey(shade))
    draft = folder / "out" / "labelme" / f"{name}.labelme.json"
    fields = json.loads(labelme_json(result, film, draft))
    change(fields)
    save_json(draft, fields)
    return fields


def move_a_corner(fields):
    fields["shapes"][3]["points"][0][0] += 2


def test_an_untouched_draft_never_validates(tmp_path, capsys):
    fields = write_draft(tmp_path, "untouched", result_of())
    assert fields["flags"] == {"model-labelled": True}
    assert fields["imagePath"] == "untouched.labelme.png"
    write_draft(tmp_path, "shortened", result_of(), 1, lambda fields: fields["shapes"].pop())
    write_draft(tmp_path, "doubted", result_of(weak=(3,)), 2)
    write_draft(tmp_path, "rejected", rejected(), 3)
    write_draft(tmp_path, "moved", result_of(), 4, move_a_corner)
    with pytest.raises(DataError, match="An untouched draft does not count"):
        split_by_patient(read_labels(tmp_path / "out"))
    assert "not `ok`, passed over: 1 (doubted.labelme.json)" in capsys.readouterr().out

    write_draft(tmp_path, "remeasured", result_of().remeasure(TRUE + 1), 5)
    training, validation = split_by_patient(read_labels(tmp_path / "out"), 0.99)
    assert {film.path.stem for film in training if film.model_labelled} == {
        "untouched",
        "shortened",
    }
    assert len(training) == 3 and [film.model_labelled for film in validation] == [False]


def test_one_film_keeps_one_label(tmp_path):
    write_draft(tmp_path, "a", result_of())
    save_json(tmp_path / "out" / "a.json", result_of().remeasure(TRUE + 1).to_dict())
    save_json(tmp_path / "out" / "kept" / "1" / "a.json", result_of().remeasure(TRUE + 5).to_dict())
    (film,) = read_labels(tmp_path)
    assert np.array_equal(film.landmarks, TRUE + 1)
    write_draft(tmp_path, "a", result_of().remeasure(TRUE + 1))
    assert len(read_labels(tmp_path)) == 1
    write_draft(tmp_path, "a", result_of(), change=move_a_corner)
    with pytest.raises(DataError, match="labels a.png differently"):
        read_labels(tmp_path)


def test_a_correction_in_the_output_folder_leads_to_its_film(tmp_path, drawn, measured):
    film, out = save_film(tmp_path / "films" / "a.png", drawn), tmp_path / "out"
    assert vldet([str(film), "--out", str(out), "--overlay"]) == 0
    with pytest.raises(DataError, match="holds no label"):
        read_labels(out)
    (record,) = out.glob("*.json")
    record.write_text(measured.remeasure(end_vertebrae=[(3, 9)]).to_json())
    assert read_labels(out)[0].model_labelled
    record.write_text(measured.remeasure(TRUE).to_json())
    (labelled,) = read_labels(out)
    assert labelled.path == film and not labelled.model_labelled
    save_film(film, drawn[:, ::-1])
    with pytest.raises(DataError, match="has changed since it was measured"):
        read_labels(out)
