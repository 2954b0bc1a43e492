"""The data reader, and the whole path from drawn films to a measured angle."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CHECKPOINT, EXAMPLE, run_python, small_config
from scipy.io import savemat

from export.onnx import main as export_onnx
from runtime import Analyzer
from train.__main__ import main
from train.aasce import DataError, published_angles, read_split, repair, split_by_patient
from train.checkpoint import Checkpoint, read_tensors
from train.config import PRESETS
from train.extra_films import write_drawn_films
from train.fit import Run
from train.synthetic import example_film

TRUE = example_film()[1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    write_drawn_films(root, "training", range(50, 55))
    write_drawn_films(root, "test", range(60, 63))
    return root


@pytest.fixture
def train(data, monkeypatch):
    for preset, (_, recipe) in PRESETS.items():
        monkeypatch.setitem(PRESETS, preset, (small_config(preset), replace(recipe, batch_size=2)))
    return lambda *more: main(["--data", str(data), "--no-pretrained", *map(str, more)])


def test_the_split_keeps_patients_apart_and_leaves_leaks_out(films):
    training, validation = split_by_patient(read_split(films / "aasce", "training"), 0.15)
    sides = [{film.patient for film in side} for side in (training, validation)]
    tested = {film.patient for film in read_split(films / "aasce", "test")}
    assert (len(training), len(validation)) == (392, 70)
    assert not sides[0] & sides[1]
    assert not (sides[0] | sides[1]) & (tested | {"aasce-238", "aasce-141", "aasce-coronal12"})


def test_labels_are_repaired_or_dropped_by_rule():
    muddled = TRUE[np.random.default_rng(0).permutation(17)]
    muddled[3], muddled[5] = muddled[3, [0, 1, 3, 2]], muddled[5, [2, 3, 0, 1]]
    fixed, trusted = repair(muddled)
    assert np.array_equal(fixed, TRUE) and trusted.all()
    stray = TRUE.copy()
    stray[7, 1, 1] -= 70
    assert np.flatnonzero(~repair(stray)[1]).tolist() == [7]
    assert repair(TRUE[[0, *range(16)]]) is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda label: shutil.rmtree(label.parents[2] / "data"), "not a folder"),
        (lambda label: label.unlink(), "drawn51.png.mat is missing"),
        (lambda label: label.write_text("text"), "drawn51.png.mat is not a MATLAB file"),
        (
            lambda label: savemat(label, {"p2": np.ones((60, 2))}),
            "drawn51.png.mat has shape (60, 2)",
        ),
        (lambda label: savemat(label, {"p2": np.ones((68, 2))}), "drawn51.png.mat holds fractions"),
    ],
)
def test_a_bad_data_set_names_the_file_and_the_layout(data, tmp_path, capsys, damage, cause):
    root = shutil.copytree(data, tmp_path / "data")
    damage(root / "labels" / "training" / "drawn51.png.mat")
    assert main(["--data", str(root)]) == 1
    message = capsys.readouterr().err
    assert cause in message and "DIR/labels/<split>/<film>.mat" in message


def test_angle_tables_as_spreadsheets_save_them(tmp_path):
    folder = tmp_path / "labels" / "test"
    folder.mkdir(parents=True)
    (folder / "filenames.csv").write_bytes(b'\xef\xbb\xbf"a b.jpg"\r\nc.jpg\r\n\r\n')
    (folder / "angles.csv").write_bytes(b'\xef\xbb\xbf"1.5",2,3\r\n4,5,6\r\n')
    angles = published_angles(tmp_path, "test")
    assert {name: row.tolist() for name, row in angles.items()} == {
        "a b.jpg": [1.5, 2, 3],
        "c.jpg": [4, 5, 6],
    }
    for text in ("1.5;2;3\n4;5;6\n;;", "1.5\t2\t3\n4\t5\t6", "1.5,2,3,\n4,5,6,\n"):
        (folder / "angles.csv").write_text(text)
        assert published_angles(tmp_path, "test")["a b.jpg"].tolist() == [1.5, 2, 3]
    for text in ("1,5;2,0;3,0\n4;5;6\n", "NaN,2,3\n4,5,6", "1,,3\n4,5,6"):
        (folder / "angles.csv").write_text(text)
        with pytest.raises(DataError, match="three angles"):
            published_angles(tmp_path, "test")


def test_a_killed_run_resumes_to_the_same_weights(train, tmp_path, monkeypatch, capsys):
    assert train("--epochs", 3, "--out", tmp_path / "whole") == 0
    train_epoch = Run.train_epoch

    def dies_in_the_second(run, epoch):
        entry = train_epoch(run, epoch)
        if epoch.number == 1:
            raise KeyboardInterrupt
        return entry

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "train_epoch", dies_in_the_second)
        train("--epochs", 3, "--out", tmp_path / "killed")
    assert train("--epochs", 4, "--out", tmp_path / "killed") == 1
    assert "differs in its recipe" in capsys.readouterr().err
    assert train("--epochs", 3, "--out", tmp_path / "killed") == 0

    whole, killed = (
        read_tensors(tmp_path / n / "state.safetensors")[0] for n in ("whole", "killed")
    )
    assert all(torch.equal(whole[name], killed[name]) for name in whole)
    log = [
        json.loads(line) for line in (tmp_path / "killed" / "log.jsonl").read_text().splitlines()
    ]
    assert {"heatmap", "offset", "corners", "cpie", "avie", "vli"} <= set(log[0]["loss"])
    assert log[2]["loss"]["heatmap"] < log[0]["loss"]["heatmap"]
    assert "smape" in log[2]["validation"]


@pytest.mark.parametrize(
    ("in_hardware", "options", "precision"),
    [
        (True, (), "mixed bfloat16"),
        (False, (), "FP32"),
        (True, ("--no-mixed-precision",), "FP32"),
        (False, ("--mixed-precision",), "mixed bfloat16"),
    ],
)
def test_bfloat16_is_the_default_only_in_hardware(
    train, monkeypatch, capsys, in_hardware, options, precision
):
    runs = []
    monkeypatch.setattr("train.__main__.has_bfloat16", lambda device: in_hardware)
    monkeypatch.setattr(Run, "fit", lambda run, *_: runs.append(run))
    assert train(*options) == 0
    assert [run.mixed_precision for run in runs] == [precision != "FP32"]
    assert f"Training on cpu in {precision}." in capsys.readouterr().out


def test_the_papers_variants_are_options(train, tmp_path):
    variant = ("--no-cpie", "--corners", "absolute", "--vli", "all", "--interpolation", "zero")
    assert train("--preset", "paper", "--epochs", 1, "--out", tmp_path, *variant) == 0
    checkpoint = Checkpoint.load(tmp_path / "best.safetensors")
    assert set(checkpoint.network.heads) == {"offset", "corners", "avie", "vli"}
    assert checkpoint.network.heads["vli"].out.out_channels == 600
    assert checkpoint.network.config.corners == "absolute"
    assert checkpoint.provenance["recipe"]["interpolation"] == "zero"


def test_fine_tune_export_measure_and_score(data, tmp_path):
    options = ["--data", data, "--init", CHECKPOINT, "--epochs", 1, "--out", tmp_path]
    assert main(list(map(str, options))) == 0
    model = tmp_path / "own.onnx"
    options = ["--ckpt", tmp_path / "best.safetensors", "--out", model, "--precision", "int8"]
    assert export_onnx(list(map(str, options))) == 0
    with Analyzer(model) as own, Analyzer() as shipped:
        assert own.info.weights_id != shipped.info.weights_id
        assert own.analyze(EXAMPLE).cobb_angle == pytest.approx(32, abs=3)

    plot = tmp_path / "plot.png"
    options = ["--data", data, "--model", model, "--against", model, "--plot", plot]
    run = run_python("benchmarks/accuracy.py", *options)
    assert run.returncode == 0, run.stderr
    row = next(line for line in run.stdout.splitlines() if "cobb_angle, MAE" in line)
    assert 0 < float(row.split("|")[2].split()[0]) < 3
    assert row.split("|")[3].strip() == "0.00 (0.00 to 0.00)"
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_cut_checkpoint_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes(CHECKPOINT.read_bytes()[:99999])
    with pytest.raises(DataError, match="cut short"):
        Checkpoint.load(tmp_path / "cut")
