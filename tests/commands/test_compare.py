import json
import re
from pathlib import Path

import cv2
import pytest
from conftest import ROOT
from forms import dicom
from spines import TRUE, result_of

from benchmarks.follow_up import bent
from runtime.commands import main
from runtime.measure.change import DOUBTS
from runtime.read import read_film
from runtime.write.drawing import MAJOR_COLOUR


@pytest.fixture
def visits(drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.dcm").write_bytes(dicom(drawn, PatientID="1", StudyDate="20240101"))
    grown = bent(drawn, TRUE, (4, 10))[0]
    Path("b.dcm").write_bytes(dicom(grown, PatientID="1", StudyDate="20250101"))
    Path("other.dcm").write_bytes(dicom(drawn, PatientID="2"))
    Path("bending.dcm").write_bytes(dicom(drawn, PatientID="1", SeriesDescription="left bending"))
    Path("edited.json").write_text(result_of().remeasure(end_vertebrae=[(4, 11)]).to_json())


def test_growth_is_told_in_words(visits, capsys):
    assert main(["compare", "a.dcm", "b.dcm"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("a.dcm -> b.dcm: ") and "GROWN" in printed and "noise" in printed
    assert not Path("vldet-out").exists()


def test_three_visits_as_json_and_side_by_side(visits, capsys):
    assert main(["compare", "--overlay", "edited.json", "a.dcm", "b.dcm", "--json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["earlier"], line["later"], line["changed"]) for line in lines] == [
        ("edited.json", "a.dcm", False),
        ("edited.json", "b.dcm", True),
        ("a.dcm", "b.dcm", True),
    ]
    assert "T12" in [curve["later"]["lower_level"] for curve in lines[0]["curves"]]
    (path,) = lines[0]["outputs"]
    lit = (cv2.imread(path, cv2.IMREAD_COLOR_RGB) == MAJOR_COLOUR).all(axis=2)
    assert all(lit[:, left : left + 540].any() for left in (0, 540, 1080))
    assert read_film(path).own_output


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.dcm", "other.dcm"], "different patients"),
        (["edited.json", "a.dcm", "edited.json", "other.dcm"], "different patients"),
        (["a.dcm", "bending.dcm"], "posture"),
        (["b.dcm", "a.dcm"], "older film must come first"),
        (["a.dcm", "none.json"], "none.json: There is no such file"),
    ],
)
def test_a_refusal_is_one_sentence_and_no_figure(visits, capsys, names, cause):
    assert main(["compare", *names]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out


def test_the_manuals_examples_and_codes(visits):
    Path("a.dcm").rename("2025.dcm")
    Path("b.dcm").rename("2026.dcm")
    page, names = (ROOT / "docs" / "follow-up.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert names["comparison"].changed and Path("visits.png").exists()
    assert main(re.search(r"```sh\nvldet (.*)", page)[1].split()) == 0
    assert all(f"`{code}`" in page for code in DOUBTS)
