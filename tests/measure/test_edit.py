"""Corrections: what they change, what they keep and what they refuse."""

import numpy as np
import pytest
from spines import TRUE, ends_of, random_landmarks, rejected, result_of

from runtime import InputError, Result
from runtime.geometry import LEVELS

ABOVE_T1 = TRUE[:1] - (0, 50)


def nudged(landmarks, index=4):
    landmarks = landmarks.copy()
    landmarks[index, 0, 1] -= 3
    return landmarks


def test_edited_landmarks_are_measured_by_the_same_code():
    result = result_of(nudged(TRUE))
    assert result.remeasure(result.landmarks).curves == result.curves
    edited = result.remeasure(TRUE.tolist())
    assert edited.curves == result_of().curves and edited.cobb_angle == pytest.approx(32)
    assert edited.edited and not result.edited
    assert result.remeasure(TRUE[1:]).reasons == ("partial_spine",)


def test_choosing_one_curves_ends_keeps_the_other_curves():
    result = result_of()
    edited = result.remeasure(end_vertebrae=[("T5", "t12")])
    assert ends_of(edited) == [(0, 4), (4, 11), (10, 15)]
    assert [curve.chosen for curve in edited.curves] == [False, True, False]
    assert edited.curves[::2] == result.curves[::2]
    assert edited == result.remeasure(end_vertebrae=np.array([(4, 11)]))


def test_a_choice_replaces_only_the_earlier_choice_for_its_curve():
    edited = result_of().remeasure(end_vertebrae=[(4, 11)]).remeasure(end_vertebrae=[(11, 16)])
    assert ends_of(edited) == [(0, 4), (4, 11), (11, 16)]
    assert ends_of(edited.remeasure(end_vertebrae=[(5, 10)])) == [(0, 4), (5, 10), (11, 16)]
    assert edited.remeasure(end_vertebrae="auto").curves == result_of().curves


def test_other_curves_are_dropped_on_request_and_stay_dropped():
    only = result_of().remeasure(end_vertebrae=[("T11", "L4")], keep_others=False)
    assert only.cobb_angle == pytest.approx(25)
    assert ends_of(only.remeasure(nudged(TRUE))) == [(10, 15)]
    assert ends_of(only.remeasure(end_vertebrae=[(0, 4)])) == [(0, 4), (10, 15)]
    assert len(only.remeasure(end_vertebrae="auto").curves) == 3


def test_choices_stay_on_their_vertebrae_when_others_come_and_go():
    chosen = result_of(TRUE[1:]).remeasure(end_vertebrae=[(3, 10)], top_level="T2")
    for landmarks, ends in ((TRUE, (4, 11)), (TRUE[3:], (1, 8)), (np.delete(TRUE, 7, 0), (4, 10))):
        (curve,) = (curve for curve in chosen.remeasure(landmarks).curves if curve.chosen)
        assert (curve.ends, curve.upper_level, curve.lower_level) == (ends, "T5", "T12")


def test_a_chosen_vertebra_can_be_dragged_far():
    landmarks = TRUE.copy()
    landmarks[11] += (90, 0)
    assert (4, 11) in ends_of(result_of().remeasure(end_vertebrae=[(4, 11)]).remeasure(landmarks))


def test_deleting_a_chosen_end_vertebra_asks_for_another():
    chosen = result_of().remeasure(end_vertebrae=[(11, 16)])
    with pytest.raises(InputError, match="Vertebra 16 was chosen"):
        chosen.remeasure(TRUE[:16])
    assert (11, 15) in ends_of(chosen.remeasure(TRUE[:16], [(11, 15)]))


@pytest.mark.parametrize(
    ("top", "last", "major"), [("T2", "S1", "T6-T12, apex T9"), ("c7", "L4", "T4-T10, apex T7")]
)
def test_the_top_level_names_the_rest(top, last, major):
    named = result_of(levels_agree=False).remeasure(top_level=top)
    assert (named.levels[0], named.levels[-1], named.status) == (top.upper(), last, "ok")
    assert named.major_curve.describe().startswith(major)
    assert named.remeasure(top_level="auto").reasons == ("uncertain_levels",)


def test_names_skip_a_missing_vertebra():
    places = (*range(8), *range(9, 17))
    result = result_of(TRUE[list(places)], places=places)
    assert result.remeasure(top_level="T1").levels == (*LEVELS[:8], *LEVELS[9:])
    assert result.remeasure(result.landmarks).reasons == ("partial_spine", "gap")
    assert (result.remeasure(TRUE).status, result.remeasure(TRUE).levels) == ("ok", LEVELS)


def test_end_vertebrae_go_by_the_names_of_the_same_call():
    assert (3, 9) in ends_of(result_of().remeasure(end_vertebrae=[("T5", "T11")], top_level="T2"))


@pytest.mark.parametrize("doubt", [{"levels_agree": False}, {"reasons": ("partial_spine",)}])
def test_an_edit_does_not_name_uncertain_levels(doubt):
    result = result_of(**doubt)
    edited = result.remeasure(nudged(TRUE))
    assert (edited.levels, edited.reasons) == (None, result.reasons)
    with pytest.raises(InputError, match="not known"):
        edited.remeasure(end_vertebrae=[("T5", "T11")])


def test_seventeen_vertebrae_with_a_hole_among_them_are_not_named():
    edited = result_of().remeasure(np.concatenate([ABOVE_T1, np.delete(TRUE, 8, 0)]))
    assert (edited.levels, edited.reasons) == (None, ("gap",))


def test_a_doubt_follows_its_vertebra():
    result = result_of(weak=(1, 3))
    assert result.messages == ("T2, T4 were only faintly seen.",)
    assert result.remeasure(TRUE[2:]).messages[-1] == "Vertebra 1 was only faintly seen."
    assert result.remeasure(TRUE[4:]).reasons == ("partial_spine",)


def test_a_printed_number_picks_the_same_vertebra():
    result = result_of(TRUE[2:])
    assert result.major_curve.describe().startswith("vertebrae 2-8, apex 5")
    assert result.remeasure(end_vertebrae=[(2, 8)]).cobb_angle == result.cobb_angle
    assert result.vertebra_name(2) == "2"


def test_landmarks_on_a_rejected_film_ask_for_review():
    entered = rejected().remeasure(TRUE)
    assert (entered.reasons, entered.levels) == (("entered_landmarks",), LEVELS)
    assert entered.cobb_interval == pytest.approx((25, 39))
    with pytest.raises(InputError, match="no landmarks"):
        rejected().remeasure(end_vertebrae=[(0, 4)])


def test_the_models_own_faults_do_not_block_an_edit():
    landmarks = TRUE - (0, TRUE[..., 1].min() + 4)  # T1 pokes out of the film
    landmarks[16, [2, 3]] = landmarks[16, [3, 2]]
    assert result_of(landmarks).remeasure(nudged(landmarks)).reasons == ("implausible_vertebra",)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"landmarks": TRUE / (540, 1400)}, "fractions"),
        ({"landmarks": TRUE + (400, 0)}, "off the film"),
        ({"landmarks": TRUE - (0, 200)}, "off the film"),
        ({"landmarks": np.concatenate([TRUE, TRUE + (0, 1300)]) / 2}, "2 to 17"),
        ({"landmarks": TRUE[:1]}, "2 to 17"),
        ({"landmarks": TRUE[::-1]}, "out of order"),
        ({"landmarks": TRUE[[0, 1, 1, 2]]}, "out of order"),
        ({"landmarks": TRUE[:, [0, 1, 3, 2]]}, "crossed"),
        ({"landmarks": TRUE * np.nan}, "NaN"),
        *(({"landmarks": bad}, "shape") for bad in (TRUE.reshape(68, 2), "x", 3, [[1], [1, 2]])),
        *(({"end_vertebrae": [bad]}, "above") for bad in ((5, 5), (9, 2))),
        *(
            ({"end_vertebrae": [bad]}, "0 to 16")
            for bad in ((0, 17), (-1, 3), ("C7", "T4"), (1.5, 4), (True, 4))
        ),
        *(({"end_vertebrae": bad}, "pairs") for bad in ([], ("T5", "T9"), 4, [(1, 2), (3,)])),
        *(({"top_level": bad}, "such as 'T2'") for bad in ("T13", 2, "")),
        ({"top_level": "T4"}, "below S2"),
        ({"keep_others": False}, "needs end_vertebrae"),
        ({"end_vertebrae": "auto", "keep_others": False}, "needs end_vertebrae"),
    ],
)
def test_bad_edits_are_refused(edit, cause):
    with pytest.raises(InputError, match=cause):
        result_of().remeasure(**edit)


@pytest.mark.parametrize("seed", range(25))
def test_no_choice_is_lost_over_edits_saves_and_loads(seed):
    """A plain record of the person's choices, by each vertebra's true number, runs alongside."""
    rng = np.random.default_rng(seed)
    points = random_landmarks(rng)
    result = result_of(points, levels_agree=bool(seed % 2), weak=(7,))
    names = ("C7", *LEVELS, "S1")
    shown, chosen, shift, only = list(range(17)), {}, None, False
    for _ in range(20):
        match rng.integers(6):
            case 0:
                points[rng.choice(shown), rng.integers(4)] += rng.normal(0, 1.5, 2)
                result = result.remeasure(points[shown])
            case 1:  # drop vertebrae that end no chosen curve, and bring the others back
                free = sorted({0, 1, 8, 15, 16} - {end for ends in chosen.values() for end in ends})
                gone = rng.permutation(free)[: rng.integers(3)]
                shown = [number for number in range(17) if number not in gone]
                result = result.remeasure(points[shown])
            case 2 | 3 as kind:
                third = int(rng.integers(3))
                ends = (5 * third + int(rng.integers(2)), 5 * third + 5 + int(rng.integers(2)))
                if set(ends) <= set(shown):
                    keep = bool(kind == 2 or rng.random() < 0.6)
                    chosen, only = {**(chosen if keep else {}), third: ends}, only or not keep
                    pair = tuple(map(shown.index, ends))
                    result = result.remeasure(end_vertebrae=[pair], keep_others=keep)
            case 4:
                shift = int(rng.integers(3))
                result = result.remeasure(top_level=names[shown[0] + shift])
            case _:
                loaded = Result.from_json(result.to_json())
                assert loaded == result
                result = loaded
        np.testing.assert_array_equal(result.landmarks, points[shown])
        held = [(shown[c.upper], shown[c.lower]) for c in result.curves if c.chosen or only]
        assert held == sorted(chosen.values())
        assert "weak_vertebra" in result.reasons and ("gap" in result.reasons) == (
            shown[-1] - shown[0] >= len(shown)
        )
        if shift is not None:
            assert result.levels == tuple(names[number + shift] for number in shown)
