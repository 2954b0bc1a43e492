import json
import os
import shutil
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import pytest
from calls import STORED, correct, put, rows
from conftest import EXAMPLE
from forms import deep, dicom, encoded

from benchmarks.kills import files_under, soak
from runtime import Analyzer, Result
from runtime.commands import main, out_folder
from runtime.commands.out_folder import stem_of

pytestmark = pytest.mark.usefixtures("in_tmp")
OUT = Path("vldet-out")


@pytest.fixture
def film(drawn):
    put("a.jpg", encoded(drawn, ".jpg"))
    return "a.jpg"


@pytest.fixture
def mirrored(drawn):
    """Another film of the same size."""
    return encoded(drawn[:, ::-1], ".jpg")


@pytest.fixture
def analyses(monkeypatch):
    calls, analyze = [], Analyzer.analyze
    monkeypatch.setattr(Analyzer, "analyze", lambda *a: calls.append(1) or analyze(*a))
    return calls


def visible():
    return sorted(path.name.split(".", 1)[1] for path in OUT.glob("[!.]*.*"))


def test_resuming_measures_only_what_is_missing_or_changed(drawn, vldet, analyses):
    for name in "abcd":
        put(f"in/{name}.jpg", encoded(drawn, ".jpg"))
    call = ["in", "--overlay", "--resume"]
    first = vldet(*call)
    os.remove(first[0]["outputs"][0])
    Path(first[1]["outputs"][1]).write_text("{")
    put("in/c.jpg", encoded(drawn * 0, ".jpg"))
    second = vldet(*call)
    assert len(analyses) == 4 + 3
    assert second[2]["status"] == "rejected"
    assert Path(second[1].pop("set_aside")[0]).read_text() == "{"
    assert [second[n] for n in (0, 1, 3)] == [first[n] for n in (0, 1, 3)]
    vldet("in", "--resume")
    assert len(analyses) == 7
    vldet("in", "--resume", "--patient-left", "left")
    assert len(analyses) == 11


@pytest.mark.parametrize("options", [[], ["--resume"], ["--patient-left", "left"]])
def test_a_correction_stays_and_the_outputs_follow_it(film, vldet, options):
    call = [film, "--overlay", "--csv", "all.csv"]
    record, corrected = correct(vldet(*call)[0])
    put(film, Path(film).read_bytes())  # copied again, but the same film
    for _ in range(2):
        (line,) = vldet(*call, *options)
        assert Result.from_dict(line) == corrected
        assert record.read_text() == corrected.to_json()
    assert Path(line["outputs"][0]).read_bytes() == corrected.overlay_png(film)
    assert (rows()[0]["edited"], vldet.said) == ("1", "")


def test_the_correction_of_a_changed_film_is_kept_aside(film, vldet, mirrored):
    (line,) = vldet(film, "--resume")
    put(film, mirrored)  # before the correction is saved, so that no file's time tells
    record, corrected = correct(line)
    record.chmod(0o600)
    (line,) = vldet(film, "--resume")
    aside = Path(*line["set_aside"])
    assert not line["edited"]
    assert (aside.read_text(), aside.stat().st_mode & 0o777) == (corrected.to_json(), 0o600)
    assert str(aside) in vldet.said
    assert "set_aside" not in vldet(film, "--resume")[0]
    shutil.copy(aside, record)  # the person decides that it does hold
    assert Result.from_dict(vldet(film, "--resume")[0]) == corrected


def test_a_correction_of_another_film_is_not_adopted(film, drawn, vldet, analyzer):
    other = analyzer.analyze(drawn[:, 9:]).remeasure(end_vertebrae=[(3, 9)])
    Path(vldet(film, "--resume")[0]["outputs"][-1]).write_text(other.to_json())
    (line,) = vldet(film, "--resume")
    assert not line["edited"]
    assert Path(*line["set_aside"]).read_text() == other.to_json()


def test_a_correction_waits_for_a_film_that_is_out_of_reach(film, vldet):
    _, corrected = correct(vldet(film, "--overlay")[0])
    os.rename(film, "away")
    vldet(film, "--overlay", status=1)
    assert visible() == ["json"]
    os.rename("away", film)
    assert Result.from_dict(vldet(film, "--overlay")[0]) == corrected


@pytest.mark.parametrize("changed", [False, True])
def test_a_correction_saved_by_the_first_release(vldet, changed):
    shutil.copy(EXAMPLE, "a.png")
    record, saved = OUT / f"{stem_of('a.png')}.json", (STORED / "correction-1.json").read_bytes()
    put(record, saved)
    if changed:
        os.utime(record, (1e9, 1e9))
    (line,) = vldet("a.png", "--resume")
    assert line["edited"] != changed
    assert (Path(*line["set_aside"]) if changed else record).read_bytes() == saved
    assert changed or line["cobb_angle"] == pytest.approx(json.loads(saved)["cobb_angle"])


def test_the_first_releases_own_files_are_simply_replaced(film, vldet):
    put(OUT / f"{stem_of(film)}.json", (STORED / "record-1.json").read_bytes())
    put(OUT / f"{stem_of(film)}.overlay.png", b"of another model")
    assert "set_aside" not in vldet(film, "--resume")[0]
    assert visible() == ["json"]


@pytest.mark.parametrize(
    "change", [{"reasons": ["from_the_future"]}, {"cobb_angle": 5}, {"by": "me"}]
)
def test_a_record_changed_by_hand_is_kept_aside_and_measured_again(film, vldet, change):
    (first,) = vldet(film, "--resume")
    Path(first["outputs"][0]).write_text(by_hand := json.dumps(first | change))
    (second,) = vldet(film, "--resume")
    assert Path(*second.pop("set_aside")).read_text() == by_hand
    assert second == first


def test_outputs_last_as_long_as_the_result_that_they_show(drawn, vldet):
    put("a", dicom(drawn))
    vldet("a", "--overlay", "--sr", "--sc")
    vldet("a", "--out", OUT)
    assert visible() == ["json", "overlay.png", "sc.dcm", "sr.dcm"]
    put("a", dicom(drawn[:, ::-1]))
    vldet("a", "--sr")
    assert visible() == ["json", "sr.dcm"]
    put("a", dicom(drawn)[:5000])
    vldet("a", "--resume", status=1)
    assert not os.listdir(OUT)


def test_an_overlay_that_a_person_drew_on_is_kept_aside(film, vldet):
    put(vldet(film, "--overlay")[0]["outputs"][0], b"with an arrow")
    assert Path(*vldet(film, "--overlay")[0]["set_aside"]).read_bytes() == b"with an arrow"


def test_rewritten_outputs_keep_their_permissions_and_links(film, vldet, mirrored):
    overlay, record = map(Path, vldet(film, "--overlay")[0]["outputs"])
    record.chmod(0o600)
    overlay.symlink_to(overlay.rename("elsewhere.png").absolute())
    before = overlay.read_bytes()
    put(film, mirrored)
    vldet(film, "--overlay")
    assert (overlay.is_symlink(), record.stat().st_mode & 0o777) == (True, 0o600)
    assert Path("elsewhere.png").read_bytes() != before


def test_a_failed_write_leaves_no_part_of_a_file(film, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert main([film, "--overlay"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert not os.listdir(OUT)


def test_an_edited_draft_is_never_overwritten_or_deleted(film, vldet, mirrored):
    (line,) = vldet(film, "--labelme")
    draft, picture, _ = map(Path, line["outputs"])
    untouched, shown, original = (path.read_bytes() for path in (draft, picture, Path(film)))
    put(film, mirrored)
    assert "set_aside" not in vldet(film, "--labelme")[0]
    assert draft.read_bytes() != untouched
    put(film, original)
    vldet(film, "--labelme")
    draft.write_text("edited")
    vldet(film, "--labelme")
    vldet(film, "--resume", "--inverted")
    vldet(film, "--sr", status=1)
    assert (draft.read_text(), picture.read_bytes()) == ("edited", shown)
    put(film, mirrored)
    aside = Path(*vldet(film, "--labelme")[0]["set_aside"])
    assert (aside.read_text(), aside.with_suffix(".png").read_bytes()) == ("edited", shown)
    assert [line["source"] for line in vldet(".")] == [f"./{film}"]


def test_a_draft_lies_beside_its_film_as_labelme_needs_it(drawn, vldet):
    put("a", dicom(4095 - deep(drawn), bits=12, PhotometricInterpretation="MONOCHROME1"))
    draft = Path(vldet("a", "--labelme")[0]["outputs"][0])
    fields = json.loads(draft.read_bytes())
    assert draft.with_name(fields["imagePath"]).with_suffix(".json") == draft
    assert (fields["imageHeight"], fields["imageWidth"]) == drawn.shape
    picture = cv2.imread(draft.with_name(fields["imagePath"]), cv2.IMREAD_UNCHANGED)
    assert (picture.shape, picture.dtype) == (drawn.shape, np.uint8)
    assert np.corrcoef(picture.ravel(), drawn.ravel())[0, 1] > 0.99


def test_a_run_that_dies_before_any_one_write_resumes_to_the_same_files(
    film, vldet, mirrored, monkeypatch
):
    call = [film, "--labelme", "--resume"]
    (line,) = vldet(*call, "--overlay")
    correct(line)
    put(line["outputs"][0], b"edited")
    put(film, mirrored)
    shutil.copytree(OUT, "before")
    vldet(*call)
    clean, write = files_under(OUT), out_folder.write_atomically

    for last in count():
        writes = count()

        def dying(*arguments, writes=writes, last=last):
            if next(writes) == last:
                raise KeyboardInterrupt
            write(*arguments)

        shutil.rmtree(OUT)
        shutil.copytree("before", OUT)
        with monkeypatch.context() as patch:
            patch.setattr(out_folder, "write_atomically", dying)
            if main([*call, "--json"]) == 0:
                break
        put(OUT / f".{'0' * 32}.partial", b"half")
        vldet(*call)
        assert files_under(OUT) == clean
    assert last == 8


def test_a_batch_that_is_killed_resumes_to_the_same_files(tmp_path):
    assert soak(tmp_path, kills=2, count=6)[1] == []
