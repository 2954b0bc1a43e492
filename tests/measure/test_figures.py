"""What a clinician reads beside the angle."""

from dataclasses import replace

import numpy as np
import pytest
from forms import dicom
from spines import TRUE, observation, rejected, result_of

from runtime import REASONS, Result
from runtime.geometry import centres
from runtime.read import read_film
from runtime.read.film import Film, turn_points
from runtime.write.text import summary
from train.synthetic import spine_landmarks

BLANK = np.zeros((1400, 540), np.uint8)


def test_an_interval_widens_with_its_end_vertebraes_errors():
    errors = np.ones(17)
    errors[15] = 3
    result = result_of(tilt_errors_deg=tuple(errors.tolist()))
    intervals = [curve.interval for curve in result.curves]
    np.testing.assert_allclose(intervals, [(12, 22), (27, 37), (17, 33)])
    assert result.cobb_interval == intervals[1] and rejected().cobb_interval is None
    assert result.remeasure(TRUE[2:]).curves[-1].interval == intervals[2]
    low, high = result.remeasure(end_vertebrae=[(10, 14)]).curves[-1].interval
    assert high - low == pytest.approx(10)


def test_an_interval_starts_no_lower_than_zero():
    result = result_of(spine_landmarks(np.linspace(0, 3, 17)))
    assert result.cobb_interval == pytest.approx((0, 8))


def test_only_the_major_curves_errors_make_an_angle_unstable():
    def reasons(index):
        return result_of(tilt_errors_deg=tuple(8.0 * (n == index) for n in range(17))).reasons

    assert (reasons(10), reasons(15)) == (("unstable_angle",), ())


@pytest.mark.parametrize(("angle", "said"), [(9.9, True), (9.96, False), (25, False)])
def test_a_small_curve_is_said_to_be_no_scoliosis(angle, said):
    result = result_of(spine_landmarks(np.linspace(0, angle, 17)))
    assert ("A curve under 10 degrees is not scoliosis." in result.notes) == said
    assert result.status == "ok"


def test_tilts_offset_and_translation_have_millimetres_only_with_a_spacing():
    x = centres(TRUE)[:, 0]
    for spacing in (None, (0.4, 0.4)):
        result = result_of(image={"spacing_mm": spacing})
        figures, major = result.alignment, result.major_curve
        assert (figures.t1_tilt_deg, figures.l4_tilt_deg) == pytest.approx((-2, 8))
        assert figures.t1_offset_px == pytest.approx(x[0] - x[16])
        assert major.apex_translation_px == pytest.approx(x[16] - x[7])  # convex to the left
        in_pixels = (figures.t1_offset_px, major.apex_translation_px)
        expected = pytest.approx(np.multiply(in_pixels, 0.4)) if spacing else (None, None)
        assert (figures.t1_offset_mm, major.apex_translation_mm) == expected
        assert (" mm" in "".join(summary(result))) == bool(spacing)


def test_alignment_goes_by_the_levels_names():
    assert set(vars(result_of(levels_agree=False).alignment).values()) == {None}
    shifted = result_of().remeasure(top_level="C7").alignment
    assert (shifted.l4_tilt_deg, shifted.t1_offset_px) == (pytest.approx(5), None)


def test_wedging_is_positive_where_the_convex_side_is_taller():
    landmarks = TRUE.copy()
    landmarks[7, 0, 1] -= np.tan(np.radians(6)) * (TRUE[7, 1, 0] - TRUE[7, 0, 0])
    mirrored = landmarks[:, [1, 0, 3, 2]] * (-1, 1) + (540, 0)
    for points in (landmarks, mirrored):
        assert result_of(points).major_curve.apex_wedge_deg == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize("turns", range(4))
def test_no_figure_depends_on_how_the_film_was_stored(turns):
    """The stored pixels are 0.4 mm across the patient and 0.8 mm along."""
    upright = result_of(image={"spacing_mm": (0.4, 0.4)})
    spacing, size = (0.8, 0.4), (540, 700)
    if turns % 2:
        spacing, size = spacing[::-1], size[::-1]
    image = {"width": size[0], "height": size[1], "quarter_turns": turns, "spacing_mm": spacing}
    image["pixel_aspect"] = spacing[0] / spacing[1]
    result = result_of(turn_points(TRUE / (1, 2), 540, 700, -turns), image)
    assert result.alignment.t1_offset_mm == pytest.approx(upright.alignment.t1_offset_mm)
    assert summary(result) == summary(upright)
    halved = result_of(TRUE / (1, 2), {"height": 700})
    assert result.aasce_angles == pytest.approx(halved.aasce_angles)
    assert Result.from_json(result.to_json()).remeasure().cobb_angle == pytest.approx(32)


def test_what_was_undone_is_told_and_leaves_the_sides_unknown():
    film = Film(np.rot90(BLANK, -1), patient_left="right")
    seen = observation(turn_points(TRUE, 540, 1400, -1), quarter_turns=1, inverted=True)
    result = Result.of(film, seen, "drawn")
    assert result.cobb_angle == pytest.approx(32) and result.image.inverted
    assert result.major_curve.convex_side == "image left"
    assert result.to_dict()["undone"] == {"quarter_turns": 1, "inverted": True}
    text = " ".join(summary(Result.from_json(result.to_json())))
    assert all(words in text for words in ("anticlockwise", "sides are not known", "Black and"))

    told = Result.of(replace(film, quarter_turns=1), replace(seen, quarter_turns=0), "drawn")
    assert told.major_curve.convex_side == "patient right" and len(told.notes) == 1


def test_posture_is_marked():
    film = read_film(dicom(BLANK, SeriesDescription="Right bending"))
    result = Result.from_json(Result.of(film, observation(), "drawn").to_json())
    assert (result.posture, result.status) == ("bending", "ok")
    assert "bending film" in result.notes[0]


def test_an_implant_is_named_and_still_measured():
    result = result_of(reasons=("implant",))
    assert (result.status, round(result.cobb_angle)) == ("review", 32)
    assert result.messages == (REASONS["implant"],) and "implant" in result.messages[0]


def test_json_holds_no_patient_identifier():
    tags = {"PatientID": "MRN7041937", "PatientName": "Quux^Zed", "PatientBirthDate": "20120229"}
    result = Result.of(read_film(dicom(BLANK, **tags)), observation(), "drawn")
    assert not any(value.lower() in result.to_json().lower() for value in (*tags.values(), "quux"))
    assert sum(len(digest.split(":")[1]) for digest in result.image.patient_digests) <= 6
