"""The shipped model through its public surface."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
from conftest import EXAMPLE, run_python
from forms import dicom, encoded

from benchmarks.robustness import blank_and_noise
from runtime import Analyzer, BackendError
from runtime.backends.model_info import MODEL_FORMAT, ModelInfo
from runtime.geometry import LEVELS, length
from runtime.read import read_film
from train.synthetic import example_film, random_film


def test_the_example_is_measured_as_it_was_drawn(analyzer):
    result = analyzer.analyze(EXAMPLE)
    assert result.cobb_angle == pytest.approx(32, abs=2)
    assert length(result.landmarks - example_film()[1]).mean() < 4
    assert result.levels == LEVELS


@pytest.mark.parametrize("border", [((600, 500), (100, 300)), ((50, 50), (1400, 200))])
def test_a_spine_is_found_in_a_larger_film(analyzer, drawn, measured, border):
    result = analyzer.analyze(np.pad(drawn, border))
    offset = (border[1][0], border[0][0])
    assert length(result.landmarks - offset - measured.landmarks).mean() < 4
    assert result.cobb_angle == pytest.approx(measured.cobb_angle, abs=2)


def test_blank_and_noise_are_rejected(analyzer):
    assert {analyzer.analyze(pixels).status for pixels in blank_and_noise()} == {"rejected"}


@pytest.mark.parametrize("folder", ["lateral", "lumbar-only", "dicom"])
def test_films_with_no_whole_frontal_spine_are_never_ok(analyzer, films, folder):
    results = [analyzer.analyze(path) for path in sorted((films / folder).iterdir())]
    assert results and all(result.status != "ok" for result in results)
    if folder == "lumbar-only":
        assert max(len(result.landmarks) for result in results) < 12
    if folder == "lateral":
        assert np.mean([result.status == "rejected" for result in results]) >= 0.9


def test_a_film_the_wrong_way_round_is_never_confidently_wrong(analyzer, five_films):
    for pixels in five_films:
        right = analyzer.analyze(pixels).cobb_angle
        for other in (*(np.rot90(pixels, turns) for turns in (1, 2, 3)), 255 - pixels):
            result = analyzer.analyze(other)
            assert result.status != "ok" or result.cobb_angle == pytest.approx(right, abs=5)


@pytest.mark.parametrize(("view", "reason"), [("LL", "tagged_lateral"), ("LLO", "tagged_oblique")])
def test_other_views_are_rejected_by_their_header(analyzer, drawn, view, reason):
    result = analyzer.analyze(dicom(drawn, ViewPosition=view))
    assert (result.status, result.reasons, result.cobb_interval) == ("rejected", (reason,), None)


def test_vldets_own_outputs_are_not_measured(analyzer, drawn):
    film = dicom(drawn)
    result = analyzer.analyze(film)
    for output in (result.overlay_png(film), result.secondary_capture(film)):
        assert analyzer.analyze(output).reasons == ("own_output",)


def test_raw_detector_values_are_measured_after_their_logarithm(analyzer, drawn, measured):
    result = analyzer.analyze(np.exp(11 - drawn / 40).astype(np.uint16), linear=True)
    assert result.image.linear and result.undone == (0, False)
    assert result.cobb_angle == pytest.approx(measured.cobb_angle, abs=0.5)


def test_eight_threads_give_what_one_gives(analyzer):
    stores = (lambda pixels: pixels, dicom, lambda pixels: encoded(pixels, ".png"))
    sources = [stores[seed % 3](random_film(100 + seed)[0]) for seed in range(6)] * 6
    with Analyzer(threads=1) as single:
        expected = [single.analyze(source) for source in sources[:6]] * 6
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(analyzer.analyze, sources)) == expected


def test_the_library_is_lean_silent_and_changes_no_global_setting(tmp_path):
    (tmp_path / "film").write_bytes(dicom(read_film(EXAMPLE).pixels))
    program = """
import logging, os, sys, cv2, numpy
def settings():
    return cv2.getNumThreads(), numpy.geterr(), logging.root.level, logging.root.handlers[:]
before = settings()
from runtime import Analyzer
with Analyzer(threads=1) as analyzer:
    analyzer.warmup()
    assert not {"torch", "scipy", "pydicom", "highdicom", "PIL", "cuda"} & set(sys.modules)
    result = analyzer.analyze(sys.argv[1])
    result.structured_report(sys.argv[1]), result.secondary_capture(sys.argv[1])
assert settings() == before and not logging.getLogger("pydicom").filters
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "torch" not in sys.modules
"""
    run = run_python("-c", program, tmp_path / "film", env={})
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_a_closed_analyzer_says_so(drawn):
    with Analyzer() as analyzer:
        pass
    analyzer.close()
    with pytest.raises(BackendError, match="closed"):
        analyzer.analyze(drawn)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "none.onnx"}, "No such file"),
        ({"model": EXAMPLE}, "cannot load"),
        ({"model": EXAMPLE.parents[1] / "weights" / "edge.safetensors"}, "export.onnx"),
        ({"device": "gpu"}, "expected 'cpu'"),
        ({"threads": 0}, "1 or more"),
    ],
)
def test_a_bad_model_or_setting_is_a_backend_error(arguments, cause):
    with pytest.raises(BackendError, match=cause):
        Analyzer(**arguments)


def test_model_metadata_is_checked(analyzer):
    newer = json.dumps({**asdict(analyzer.info), "format": MODEL_FORMAT + 1})
    for text, cause in ((None, "no vldet metadata"), ("{}", "damaged"), (newer, "upgrade")):
        with pytest.raises(BackendError, match=cause):
            ModelInfo.from_json(text)
