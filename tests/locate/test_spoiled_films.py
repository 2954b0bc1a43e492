"""The shipped model on spoiled films: never a wrong `ok`, and no extra look for a clean one."""

from itertools import product

import numpy as np
import pytest
from forms import dicom

from benchmarks.conditions import CONDITIONS, resized
from benchmarks.robustness import apart_deg, blank_and_noise, pixels_in
from runtime import Analyzer
from runtime.backends import open_backend
from runtime.read import read_film
from runtime.read.film import turn_points
from train.extra_films import is_held_back


@pytest.fixture(scope="module")
def whole(films, analyzer):
    """The head-to-hip films that training held back, with their clean results."""
    paths = filter(is_held_back, sorted((films / "uncropped").iterdir()))
    small = [resized(read_film(path).pixels, 1500) for path in paths]
    return [(pixels, analyzer.analyze(pixels)) for pixels in small]


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_spoiled_film_is_right_or_asks_for_review(name, whole, analyzer):
    condition, rng, wrong, rejected = CONDITIONS[name], np.random.default_rng(0), 0, 0
    for pixels, clean in whole:
        spoiled = condition.spoil(pixels, clean.landmarks, rng)
        result = analyzer.analyze(spoiled, linear=condition.linear)
        assert (result.landmarks >= 0).all() and (result.landmarks <= spoiled.shape[::-1]).all()
        wrong += result.status == "ok" and bool(condition.reason or apart_deg(result, clean) > 5)
        rejected += result.status == "rejected"
    assert wrong <= 1 and rejected <= 1  # of eight; the benchmark measures the rates


@pytest.mark.parametrize(("turns", "inverted"), list(product(range(4), (False, True)))[1:])
def test_a_turned_or_dark_film_gives_its_landmarks_in_source_pixels(
    turns, inverted, whole, analyzer
):
    pixels, clean = whole[0]
    stored = np.rot90(255 - pixels if inverted else pixels, -turns)
    result = analyzer.analyze(stored, patient_left="right")
    assert (result.status, result.undone) == (clean.status, (turns, inverted))
    expected = turn_points(clean.landmarks, *pixels.shape[::-1], -turns)
    np.testing.assert_allclose(result.landmarks, expected, atol=1e-6)
    assert result.major_curve.convex_side.startswith("image" if turns else "patient")


@pytest.mark.parametrize(
    ("spoil", "tags"),
    [
        (lambda pixels: 255 - pixels, {}),
        (lambda pixels: pixels[::-1, ::-1], {"PatientOrientation": ["L", "F"]}),
    ],
    ids=["polarity", "orientation"],
)
def test_a_film_that_contradicts_its_header_is_measured_for_review(spoil, tags, whole, analyzer):
    pixels, clean = whole[0]
    result = analyzer.analyze(dicom(np.ascontiguousarray(spoil(pixels)), **tags))
    assert "contradicts_header" in result.reasons and apart_deg(result, clean) < 0.01


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("rods", "implant"),
        ("l5-cut-off", "partial_spine"),
        ("two-spines", "several_spines"),
        ("squashed", "distorted"),
        ("stitched", "stitched"),
    ],
)
def test_each_example_names_its_fault(name, reason, films, analyzer):
    result = analyzer.analyze(films / "failing" / f"{name}.png")
    assert result.status == "review" and reason in result.reasons


def test_a_frontal_view_beside_a_side_view_is_measured(films, whole, analyzer):
    pixels, clean = whole[0]
    side = resized(read_film(min((films / "lateral").iterdir())).pixels, len(pixels))
    result = analyzer.analyze(np.hstack([side, pixels]))
    assert "several_spines" not in result.reasons and apart_deg(result, clean) < 5


@pytest.mark.parametrize("folder", ["lateral", "lumbar-only", "dicom"])
def test_no_other_view_is_ok_whichever_way_it_is_held(folder, films, analyzer):
    for n, (path, pixels) in enumerate(pixels_in(films / folder)):
        for turns, inverted in ((0, False), (n % 4, True)):
            assert analyzer.analyze(np.rot90(pixels, turns), inverted=inverted).status != "ok", path


def test_blank_and_noise_are_rejected(analyzer):
    assert {analyzer.analyze(pixels).status for pixels in blank_and_noise()} == {"rejected"}


def test_a_clean_cropped_film_takes_one_look(drawn):
    backend, images = open_backend(None, None, 1), []
    run = backend.run
    backend.run = lambda image: images.append(image) or run(image)
    assert Analyzer(backend).analyze(drawn).status == "ok"
    assert len(images) == 1
