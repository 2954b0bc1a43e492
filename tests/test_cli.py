import csv
import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import jsonschema
import pytest
from conftest import EXAMPLE, ROOT, run_python
from forms import dicom, encoded
from test_dicom_out import PATIENT
from test_result import SCHEMA

from runtime import Analyzer, Result
from runtime.commands import main


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def records(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_the_report(capsys, measured):
    assert main([str(EXAMPLE)]) == 0
    report = capsys.readouterr().out
    assert f"Cobb angle {measured.cobb_angle:.1f} deg, 17 vertebrae" in report
    assert "main thoracic, convex to the image left" in report
    assert not os.listdir()


def test_bad_files_get_their_own_lines(drawn, tmp_path):
    put("in/empty", b"")
    put("in/half.jpg", encoded(drawn, ".jpg")[:30000])
    put("in/deeper/cut.dcm", dicom(drawn)[:5000])
    put("in/text.png", b"not a picture")
    put("in/good.PNG", encoded(drawn, ".png"))
    put("in/notes.txt", b"no film")
    os.symlink("..", "in/deeper/loop")
    run = run_python("-m", "runtime", "in", "--json", cwd=tmp_path)
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert (run.returncode, run.stderr) == (1, "")
    assert [line["status"] == "error" for line in lines] == [True, False, True, True, True]
    assert Result.from_dict(lines[1]).cobb_angle > 25
    for line in lines:
        jsonschema.validate(line, SCHEMA)


def test_an_empty_folder_and_a_missing_model_are_errors(capsys):
    assert main([".", "--json"]) == 1
    assert records(capsys)[0]["error"] == "The folder holds no film."
    assert main([str(EXAMPLE), "--model", "none.onnx"]) == 1
    assert "none.onnx" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [[], ["a", "--what"], ["a", "--threads", "0"], ["a", "--pixel-spacing", "0", "1"]]
)
def test_a_wrong_call_exits_2(arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2


def test_outputs_do_not_collide_and_name_no_patient(drawn, capsys):
    for folder in "ab":
        put(f"in/{folder}/IM1", dicom(drawn, **PATIENT))
    put("in/cut", dicom(drawn, **PATIENT)[:900])
    assert main(["in", "--overlay", "--sr", "--sc", "--json", "--csv", "all.csv"]) == 1
    written = list(Path("vldet-out").iterdir())
    assert len(written) == 8
    public = [path for path in (*written, Path("all.csv")) if path.suffix != ".dcm"]
    everything = "".join(capsys.readouterr()).encode() + b"".join(p.read_bytes() for p in public)
    for secret in (b"ller^Zo", b"ID-4711", b"20090203", b"20240506"):
        assert secret not in everything


def test_no_source_is_overwritten_and_no_output_is_measured(drawn, capsys):
    put("film.png", content := encoded(drawn, ".png"))
    for _ in range(2):
        assert main([".", "--overlay", "--out", ".", "--json"]) == 0
        (record,) = records(capsys)
    assert main(["film.png", record["outputs"][0], "--overlay", "--out", ".", "--json"]) == 1
    assert "replace one of the sources" in records(capsys)[0]["error"]
    with pytest.raises(SystemExit):
        main(["film.png", "--csv", "film.png"])
    assert Path("film.png").read_bytes() == content


def test_resuming_measures_only_what_is_missing_or_changed(drawn, capsys, monkeypatch):
    for name in "abcd":
        put(f"in/{name}.png", encoded(drawn, ".png"))
    call = ["in", "--overlay", "--json", "--resume"]
    main(call)
    first = records(capsys)
    os.remove(first[0]["outputs"][0])
    Path(first[1]["outputs"][1]).write_text("{")
    put("in/c.png", encoded(drawn * 0, ".png"))
    calls, analyze = [], Analyzer.analyze
    monkeypatch.setattr(Analyzer, "analyze", lambda *a: calls.append(1) or analyze(*a))
    main(call)
    second = records(capsys)
    assert len(calls) == 3
    assert second[2]["status"] == "rejected"
    assert [second[n] for n in (0, 1, 3)] == [first[n] for n in (0, 1, 3)]
    main([*call, "--inverted"])
    assert len(calls) == 7


def test_file_names_stay_text(drawn, capsys):
    names = ["=1+1.png", "@x.png", "+1", "0012", "1E5", "MARCH1", 'a,"b"\n.png', "\udcff.png"]
    for name in (*names, "plain é.png"):
        put(name, encoded(drawn[:9], ".png"))
    for _ in range(2):  # its own table may be replaced
        assert main([*names, "plain é.png", "--csv", "all.csv"]) == 0
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        sources = [row["source"] for row in csv.DictReader(file)]
    assert sources == [*(f"./{name}" for name in names[:-1]), "./\\udcff.png", "plain é.png"]


def test_a_full_disk_and_a_closed_pipe_end_with_a_sentence():
    reader, closed_pipe = os.pipe()
    os.close(reader)
    for sink, cause in ((os.open("/dev/full", os.O_WRONLY), "No space"), (closed_pipe, "Broken")):
        run = run_python(
            "-m", "runtime", EXAMPLE, capture_output=False, stdout=sink, stderr=subprocess.PIPE
        )
        os.close(sink)
        assert (run.returncode, run.stderr.count("\n"), cause in run.stderr) == (1, 1, True)


def test_a_failed_write_leaves_no_part_of_a_file(monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert main([str(EXAMPLE), "--overlay"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert not os.listdir("vldet-out")


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "runtime", EXAMPLE, EXAMPLE, "--json"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, cwd=ROOT)
    assert len(run.stdout.splitlines()) == 2
    assert b"film" in os.read(screen, 4096)
