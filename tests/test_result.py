import json
from dataclasses import replace

import cv2
import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from forms import dicom, squeezed

from runtime import InputError, Result
from runtime.write.overlay import MAJOR_COLOUR, PANEL_WIDTH, STATUS_COLOURS
from train.synthetic import example_film

SCHEMA = json.loads((ROOT / "runtime" / "result.schema.json").read_text())
TRUE = example_film()[1]


@pytest.fixture(scope="module")
def rejected(analyzer, drawn):
    return analyzer.analyze(np.zeros_like(drawn))


def overlay(result, film):
    return cv2.imdecode(np.frombuffer(result.overlay_png(film), np.uint8), cv2.IMREAD_COLOR)[
        ..., ::-1
    ]


def test_json_follows_the_schema_and_loads_back(measured, rejected):
    for result in (measured, rejected, measured.remeasure(TRUE[3:])):
        jsonschema.validate(json.loads(result.to_json()), SCHEMA)
        assert Result.from_json(result.to_json()) == result
    assert measured != rejected


def test_a_stored_format_1_result_opens_whole():
    text = (ROOT / "tests" / "stored" / "result-1.json").read_text()
    result = Result.from_json(text)
    assert result.cobb_angle == pytest.approx(32, abs=0.05)
    assert json.loads(text)["curves"] == result.to_dict()["curves"]
    assert result.remeasure().cobb_angle == pytest.approx(result.cobb_angle)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"format": 2}', '{"format": 1, "status": "error"}']
)
def test_other_json_is_refused(text):
    with pytest.raises(InputError):
        Result.from_json(text)


def test_edited_landmarks_are_measured_by_the_same_code(measured):
    assert measured.remeasure(measured.landmarks).curves == measured.curves
    edited = measured.remeasure(TRUE.tolist())
    assert edited.cobb_angle == pytest.approx(32)
    assert edited.edited and not measured.edited
    assert measured.remeasure(TRUE[1:]).reasons == ("partial_spine",)


def test_chosen_end_vertebrae(measured):
    by_name = measured.remeasure(TRUE, [("T11", "l4"), ("T1", "T5")])
    assert [curve.angle for curve in by_name.curves] == pytest.approx([17, 25])
    assert by_name == measured.remeasure(TRUE, [(0, 4), (10, np.int64(15))])


def test_a_loaded_result_remeasures_in_physical_geometry(analyzer, drawn):
    result = analyzer.analyze(squeezed(drawn, down=0.5), pixel_spacing=(2, 1))
    assert Result.from_json(result.to_json()).remeasure(TRUE / (1, 2)).cobb_angle == pytest.approx(
        32
    )


def test_landmarks_on_a_rejected_film_ask_for_review(rejected):
    assert rejected.remeasure(TRUE).reasons == ("entered_landmarks",)
    with pytest.raises(InputError, match="no landmarks"):
        rejected.remeasure(end_vertebrae=[(0, 4)])


@pytest.mark.parametrize(
    "edit",
    [
        *(
            {"landmarks": bad}
            for bad in (TRUE[::-1], TRUE[:, [0, 1, 3, 2]], TRUE[:1], TRUE * np.nan)
        ),
        *({"landmarks": bad} for bad in (TRUE.reshape(68, 2), "x", 3)),
        *(
            {"end_vertebrae": bad}
            for bad in ([(5, 5)], [(9, 2)], [(0, 17)], [(-1, 3)], [("C7", "T4")])
        ),
        *({"end_vertebrae": bad} for bad in ([], ("T5", "T9"), [(1.5, 4)])),
    ],
)
def test_bad_edits_are_refused(measured, edit):
    with pytest.raises(InputError):
        measured.remeasure(**edit)


@pytest.mark.parametrize(
    ("across", "down", "turns"), [(1, 1, 0), (1, 0.5, 0), (3, 3, 0), (0.5, 1, 1)]
)
def test_the_overlays_lines_meet_at_the_cobb_angle(analyzer, drawn, across, down, turns):
    spacing = [1 / down, 1 / across][:: -1 if turns else 1]
    film = dicom(
        np.rot90(squeezed(drawn, across, down), turns),
        PixelSpacing=[round(value, 6) for value in spacing],
        PatientOrientation=["F", "R"] if turns else ["L", "F"],
    )
    result = analyzer.analyze(film)
    picture = overlay(result, film)[:, :-PANEL_WIDTH]
    assert picture.shape[:2] == pytest.approx((1400, 540), abs=2)
    _, regions, boxes, _ = cv2.connectedComponentsWithStats(
        (picture == MAJOR_COLOUR).all(axis=2).astype(np.uint8)
    )
    lines = [np.nonzero(regions == n) for n in np.argsort(boxes[:, 2])[-3:-1]]
    first, second = (np.degrees(np.arctan(np.polyfit(x, y, 1)[0])) for y, x in lines)
    assert abs(first - second) == pytest.approx(result.cobb_angle, abs=0.3)


def test_the_overlay_shows_review_and_rejection(measured, rejected, drawn):
    for result in (replace(measured, reasons=("gap",)), rejected):
        picture = overlay(result, drawn)
        assert tuple(picture[700, 2]) == tuple(picture[5, -5]) == STATUS_COLOURS[result.status]


def test_outputs_refuse_another_film(analyzer, drawn):
    result = analyzer.analyze(dicom(drawn))
    for other in (drawn[1:], dicom(drawn)):  # the second is another instance of the same pixels
        with pytest.raises(InputError, match="not the film"):
            result.overlay_png(other)
