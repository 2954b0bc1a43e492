"""The manual's way from a folder of films to a validated model, command by command."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from label_files import save_film
from spines import result_of

from benchmarks import accuracy, fine_tune
from export.onnx import main as export_onnx
from runtime import Analyzer
from runtime.commands import main as vldet
from runtime.geometry import LEVELS, OUTLINE_ORDER
from train.__main__ import main as train
from train.labels import read_labels
from train.labels.labelled import LabelledFilm
from train.synthetic import random_film

FILMS = {f"IMG_{seed:04}": random_film(seed) for seed in range(50, 55)}


def correct_drafts(arguments):
    """As a person does in LabelMe, to all drafts but one."""
    for draft in sorted(Path(*arguments).glob("*.json"))[1:]:
        fields = json.loads(draft.read_text())
        assert (draft.parent / fields["imagePath"]).is_file()
        fields["shapes"] = [
            {**fields["shapes"][0], "label": level, "points": corners[OUTLINE_ORDER].tolist()}
            for level, corners in zip(LEVELS, FILMS[draft.name[:8]][1], strict=True)
        ]
        draft.write_text(json.dumps(fields))
    return 0


PROGRAMS = {
    "vldet": vldet,
    "labelme": correct_drafts,
    "python -m train": train,
    "python -m export.onnx": export_onnx,
    "python benchmarks/accuracy.py": accuracy.main,
}


def test_the_pages_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("train.__main__.FINE_TUNING_EPOCHS", 1)
    for folder in ("weights", "runtime"):
        Path(folder).symlink_to(ROOT / folder)
    readings = ["film,cobb"]
    for number, (name, (pixels, landmarks)) in enumerate(FILMS.items()):
        save_film(Path("films" if number < 3 else "held-out", f"{name}.png"), pixels)
        readings += [f"{name},{result_of(landmarks).cobb_angle:.1f}"] * (number >= 3)
    Path("readings.csv").write_text("\n".join(readings))

    page = (ROOT / "docs" / "own-films.md").read_text()
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)).splitlines()
    printed = {}
    for command in commands:
        (program,) = filter(command.startswith, PROGRAMS)
        status = PROGRAMS[program](shlex.split(command.removeprefix(program)))
        printed[program], errors = capsys.readouterr()
        assert status == 0, errors

    assert printed.keys() == PROGRAMS.keys()
    assert printed["python -m train"].splitlines()[-1] in commands
    assert "the starting weights and then the best" in printed["python -m train"]
    for picture in ("runs/own/losses.png", "bland-altman.png"):
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
    with Analyzer("runs/own/model.onnx") as own:
        assert own.info.identity in Path("after.html").read_text()
        pixels, landmarks = FILMS["IMG_0054"]
        assert own.analyze(pixels).cobb_angle == pytest.approx(
            result_of(landmarks).cobb_angle, abs=5
        )
    scores = printed["python benchmarks/accuracy.py"]
    assert "1 validation films" in scores
    assert 0 < float(re.search(r"cobb_angle is off by (\S+)", scores)[1]) < 5


def test_scores_cover_what_is_labelled():
    film, true = ROOT / "examples" / "synthetic.png", result_of().landmarks
    whole, lumbar = (
        accuracy.Case.of(LabelledFilm(film, film, true[first:], tuple(range(first, 17))))
        for first in (0, 10)
    )
    bent = result_of(true * (1, 1.3) - (0, 200))
    scores = accuracy.clinical_scores([result_of(), result_of(), bent], [whole, lumbar, whole])
    assert (whole.cobb_angle, lumbar.cobb_angle) == pytest.approx((32, 25))
    assert scores[accuracy.COBB_BIAS] == pytest.approx([0, 0, bent.cobb_angle - 32], abs=1e-6)
    assert scores[accuracy.COVERAGE].tolist() == [100, 100, 0]
    assert scores[accuracy.TILT_ERROR][:2] == pytest.approx(0)
    assert accuracy.median_half_width([result_of()]) == pytest.approx(2 + 1.5 * 2)


def test_another_sites_masks_become_sound_labels(films, tmp_path):
    site = films / "other-site"
    fine_tune.write_labels(site, sorted((site / "image").iterdir())[1:4], tmp_path)
    labels = read_labels(tmp_path)
    assert [len(label.landmarks) for label in labels] == [17, 17, 16]
    assert not any(label.knows_levels for label in labels)
    assert all(np.diff(label.places).max() == 1 for label in labels)
