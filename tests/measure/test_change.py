"""Follow-up, on spines whose change is known."""

import json

import numpy as np
import pytest
from forms import dicom
from spines import TRUE, observation, random_landmarks, rejected, result_of

from benchmarks.dicom_files import dicom_dataset
from benchmarks.follow_up import bent
from runtime import InputError, Result, compare
from runtime.measure.curves import vertebra_tilts
from runtime.read import read_film
from runtime.write.text import comparison_summary
from train.synthetic import spine_landmarks

TILTS = vertebra_tilts(TRUE)[0]
BLANK = np.zeros((1400, 540), np.uint8)


def mirrored(landmarks):
    return landmarks[:, [1, 0, 3, 2]] * (-1, 1) + (540, 0)


def visit(source=dicom, **tags):
    return Result.of(read_film(source(BLANK, **tags)), observation(), "drawn")


@pytest.mark.parametrize(("growth", "changed"), [(0, False), (4.9, False), (5, True), (-10, True)])
def test_a_change_of_5_degrees_is_flagged(growth, changed):
    comparison = compare(result_of(), result_of(spine_landmarks(TILTS * (1 + growth / 32))))
    assert comparison.major_curve.change == pytest.approx(growth)
    assert (comparison.changed, comparison.status) == (changed, "ok")
    assert [c.later.ends for c in comparison.curves] == [(0, 4), (4, 10), (10, 15)]
    assert json.loads(comparison.to_json())["changed"] is changed
    assert "noise 2.0" in "".join(comparison_summary(comparison))


@pytest.mark.parametrize("seed", range(20))
def test_spines_are_aligned_by_shape_whatever_their_names_size_and_lean(seed):
    rng = np.random.default_rng(seed)
    landmarks = random_landmarks(rng)
    earlier, shift = result_of(landmarks[:15]), seed % 3
    lean = np.exp(1j * rng.uniform(-0.1, 0.1)) * rng.uniform(0.5, 2)
    turn = np.array([[lean.real, lean.imag], [-lean.imag, lean.real]])
    later = (landmarks + rng.normal(0, 0.3, landmarks.shape))[shift : shift + 15] @ turn + 200
    for first, second in ((earlier, result_of(later)), (result_of(later), earlier)):
        comparison = compare(first, second)
        assert {abs(old - new) for old, new in comparison.pairs} == {shift}
        assert not comparison.changed and not comparison.mirrored


def test_names_that_are_one_off_are_told_and_a_lost_end_asks_for_review():
    later = result_of(np.concatenate([TRUE[1:], TRUE[16:] + (-8, 95)]))
    comparison = compare(result_of(), later)
    major = comparison.major_curve
    assert (major.earlier.upper_level, major.later.upper_level) == ("T5", "T4")
    assert major.change == pytest.approx(0, abs=1e-9)
    assert "T10 is the later film's T9" in comparison.notes[0]
    assert comparison.reasons == ("missing_vertebra",)


def test_levels_that_a_person_named_at_both_visits_stand():
    first, second = (result_of().remeasure(top_level=top) for top in ("T1", "T2"))
    assert compare(first, second).pairs[0] == (1, 0)


def test_chosen_ends_and_new_curves_are_followed():
    chosen = result_of().remeasure(end_vertebrae=[(3, 11)])
    assert compare(chosen, result_of()).curves[1].later.ends == (3, 11)
    straight = result_of(spine_landmarks(np.interp(range(17), (0, 2, 16), (0, 2, 1.9))))
    comparison = compare(straight, result_of())
    assert max(curve.change for curve in comparison.curves) == pytest.approx(32, abs=0.1)


def test_a_curve_that_bends_the_other_way_counts_both_angles():
    sides = {"patient_left": "right"}
    first, second = (result_of(spine_landmarks(np.linspace(0, t, 17)), sides) for t in (4, -3))
    (curve,) = compare(first, second).curves
    assert (curve.change, curve.reversed, curve.changed) == (pytest.approx(-7), True, True)


def test_a_film_shown_from_behind():
    front, behind = {"patient_left": "right"}, {"patient_left": "left"}
    known = compare(result_of(TRUE, front), result_of(mirrored(TRUE), behind))
    guessed = compare(result_of(), result_of(mirrored(TRUE)))
    assert not known.changed and not guessed.changed
    assert (known.reasons, guessed.reasons) == ((), ("mirrored",))
    misled = compare(result_of(TRUE, front), result_of(mirrored(TRUE), front))
    assert "different_shape" in misled.reasons


def test_uneven_differences_are_noise_and_ask_for_review():
    comparison = compare(result_of(), result_of(spine_landmarks(TILTS + 2 * (-1) ** np.arange(17))))
    assert comparison.major_curve.noise == pytest.approx(12)
    assert comparison.reasons == ("within_noise",)


def test_a_visits_doubts_carry_over():
    comparison = compare(result_of(), result_of(reasons=("implant",)))
    assert (comparison.status, comparison.reasons) == ("review", ("later_needs_review",))
    assert "implant" in comparison_summary(comparison)[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"PatientID": "1001"}, {"PatientID": "1002"}),
        ({"PatientName": "Aa^B"}, {"PatientName": "Cc^D"}),
        *(
            ({"PatientID": "7", keyword: one}, {"PatientID": "7", keyword: other})
            for keyword, one, other in (
                ("IssuerOfPatientID", "NORTH", "SOUTH"),
                ("PatientBirthDate", "20100101", "20110101"),
            )
        ),
    ],
)
def test_different_patients_are_refused_even_from_json(first, second):
    with pytest.raises(InputError, match="different patients"):
        compare(*(Result.from_json(visit(**tags).to_json()) for tags in (first, second)))


def test_one_patient_is_known_as_a_file_and_as_a_dataset():
    full = visit(PatientID="abc", PatientName="Aa^B", PatientBirthDate="20100101")
    assert compare(full, visit(dicom_dataset, PatientID="ABC ", PatientName="Aa^Bea")).notes == ()
    assert "No header confirms" in compare(full, result_of()).notes[0]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (result_of(image={"posture": "bending"}), "standing film and the later a bending"),
        (result_of(image={"posture": "supine"}), "posture alone"),
        (rejected(), "later film was not measured"),
        ("film.dcm", "expected a Result"),
    ],
)
def test_what_cannot_be_compared_is_refused(later, cause):
    with pytest.raises(InputError, match=cause):
        compare(result_of(), later)


def test_the_model_sees_a_known_bend(analyzer, drawn, measured):
    pixels, landmarks = bent(drawn, TRUE, (4, 10))
    assert compare(result_of(), result_of(landmarks)).major_curve.change == pytest.approx(10, 1e-3)
    assert compare(measured, analyzer.analyze(pixels)).major_curve.change == pytest.approx(
        10, abs=3
    )
