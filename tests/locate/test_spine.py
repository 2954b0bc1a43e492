"""The chain, the search and the status, on candidates whose right answer is known."""

from dataclasses import replace

import numpy as np
import pytest

from runtime import Analyzer, BackendError, Result
from runtime.backends.base import HostBackend
from runtime.backends.candidates import NO_TRAITS, Candidates, Traits
from runtime.backends.model_info import ModelInfo
from runtime.locate import observe
from runtime.locate.presentation import Sighting
from runtime.locate.search import first_boxes
from runtime.locate.spine import pick_spine
from runtime.read.film import Film
from train.synthetic import example_film, spine_landmarks

INFO = ModelInfo("edge", 640, 224, 40, predicts_levels=True)
PIXELS, TRUE = example_film()


def candidates(landmarks=TRUE, scores=0.6, levels=None, errors=1.0):
    count = len(landmarks)
    levels = np.arange(count) if levels is None else levels
    columns = (np.broadcast_to(value, count).astype(float) for value in (scores, levels, errors))
    return Candidates(*columns, landmarks)


def result_of(found, traits=NO_TRAITS, film=None, **undone):
    film = film or Film(PIXELS)
    spine = pick_spine(found, 1, INFO, traits)
    return Result.of(film, observe(Sighting(spine, [spine], film, **undone), INFO), INFO.identity)


@pytest.mark.parametrize("seed", range(10))
def test_the_chain_ignores_stronger_strays_and_doubles(seed):
    rng = np.random.default_rng(seed)
    strays, doubles = rng.choice(17, (2, 6), replace=False)
    landmarks = np.concatenate([TRUE, TRUE[strays] + (190, 20), TRUE[doubles] + (3, 9)])
    scores = np.repeat([0.5, 0.9, 0.3], [17, 6, 6])
    found = candidates(landmarks, scores, np.concatenate([np.arange(17), strays, doubles]))
    spine = pick_spine(found[rng.permutation(29)], 1, INFO)
    np.testing.assert_array_equal(spine.vertebrae.landmarks, TRUE)


def test_levels_keep_the_chain_out_of_the_neck():
    neck = TRUE[:1] - (0, 50)
    found = candidates(np.concatenate([neck, TRUE]), [0.6] * 17 + [0.3], [0, *range(17)])
    np.testing.assert_array_equal(pick_spine(found, 1, INFO).vertebrae.landmarks, TRUE)


def test_a_severe_curve_is_measured_and_ok():
    landmarks = spine_landmarks(65 * np.cos(np.arange(17) * np.pi / 8)) + (100, 0)
    result = result_of(candidates(landmarks), film=Film(np.pad(PIXELS, ((0, 0), (100, 100)))))
    assert (result.status, round(result.cobb_angle)) == ("ok", 130)


def test_a_missing_vertebra_is_a_gap_and_is_not_invented():
    result = result_of(candidates()[np.arange(17) != 8])
    assert (result.reasons, len(result.landmarks)) == (("partial_spine", "gap"), 16)
    assert result.levels is None
    assert result.major_curve.region is None


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (candidates()[np.arange(10, 17)], "partial_spine"),
        (candidates(scores=[0.6] * 8 + [0.08] + [0.6] * 8), "weak_vertebra"),
        (candidates(levels=8), "uncertain_levels"),
        (candidates(errors=9), "unstable_angle"),
        (candidates(TRUE / 8), "low_resolution"),
        (candidates(TRUE * (1, 0.45)), "distorted"),
        (candidates(TRUE * (0.5, 1)), "distorted"),
        (candidates(), None),
    ],
)
def test_each_doubt_has_its_reason(found, reason):
    result = result_of(found)
    assert result.reasons == ((reason,) if reason else ())
    assert result.status == ("review" if reason else "ok")


@pytest.mark.parametrize("trait", ["implant", "noisy", "stitched"])
def test_what_the_film_head_sees_asks_for_review(trait):
    assert result_of(candidates(), Traits(**{trait: 0.9})).reasons == (trait,)


@pytest.mark.parametrize(("trait", "kept"), [("cut_top", TRUE[:-1]), ("cut_bottom", TRUE[1:])])
def test_a_cut_spine_has_no_seventeen_vertebrae(trait, kept):
    result = result_of(candidates(), Traits(**{trait: 0.9}))
    assert (result.reasons, result.levels) == (("partial_spine",), None)
    np.testing.assert_array_equal(result.landmarks, kept)


@pytest.mark.parametrize(("rows_lost", "count"), [(3, 17), (30, 16)])
def test_no_corner_lies_off_the_film(rows_lost, count):
    height = int(TRUE[..., 1].max()) - rows_lost
    result = result_of(candidates(), film=Film(PIXELS[:height]))
    assert len(result.landmarks) == count and result.landmarks[..., 1].max() <= height
    np.testing.assert_allclose(np.diff(result.landmarks, axis=1), np.diff(TRUE[:count], axis=1))


@pytest.mark.parametrize(("headroom", "status"), [(0, "ok"), (400, "review")])
def test_a_chain_that_could_have_slid_up_the_neck_is_held_to_less_suspicion(headroom, status):
    film = Film(np.pad(PIXELS[: int(TRUE[..., 1].max()) + 10], ((headroom, 0), (0, 0))))
    found = candidates(TRUE + (0, headroom))
    assert result_of(found, Traits(cut_bottom=0.1), film).status == status


def test_a_second_spine_in_the_same_look_is_named():
    both = candidates(np.concatenate([TRUE, TRUE + (540, 0)]), levels=[*range(17)] * 2)
    assert result_of(both, film=Film(np.tile(PIXELS, 2))).reasons == ("several_spines",)


@pytest.mark.parametrize("stated", [False, True])
def test_only_a_stated_polarity_can_be_contradicted(stated):
    result = result_of(candidates(), film=Film(PIXELS, polarity_stated=stated), inverted=True)
    assert result.reasons == ("contradicts_header",) * stated


def test_a_wedge_is_implausible():
    landmarks = TRUE.copy()
    landmarks[16, 3, 1] += 75
    assert "implausible_vertebra" in result_of(candidates(landmarks)).reasons


@pytest.mark.parametrize(
    "found", [candidates(scores=0.01), candidates(scores=0.1), candidates(TRUE[:3])]
)
def test_faint_or_short_chains_are_rejected(found):
    result = result_of(found)
    assert (result.status, result.reasons, result.cobb_angle) == ("rejected", ("no_spine",), None)
    assert result.landmarks.shape == (0, 4, 2)
    assert result.aasce_angles == (0, 0, 0)


@pytest.mark.parametrize("seed", range(30))
def test_first_looks_cover_any_film_in_a_few_strips(seed):
    height, width = np.exp(np.random.default_rng(seed).uniform(0, 10, 2)).astype(int)
    covered = np.zeros(width, bool)
    boxes = first_boxes(Film(np.broadcast_to(0, (height, width))))
    for box in boxes:
        assert 0 <= box.left < box.left + box.width <= width
        covered[box.left : box.left + box.width] = True
    assert covered.all()
    assert len(boxes) <= 7


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_network_that_overflows_gives_no_angle(value):
    class Broken(HostBackend):
        info, name = replace(INFO, precision="fp16"), "broken"

        def run(self, image):
            rows = np.zeros((40, 11), np.float32)
            rows[39, 5] = value
            return rows

        def close(self):
            pass

    with pytest.raises(BackendError, match="NaN or infinity"):
        Analyzer(Broken()).analyze(PIXELS)
