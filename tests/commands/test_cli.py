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
import numpy as np
import pytest
from calls import put
from conftest import EXAMPLE, ROOT, run_python
from forms import PATIENT, dicom, encoded

from runtime import Analyzer, BackendError, Result
from runtime.commands import common, main

pytestmark = pytest.mark.usefixtures("in_tmp")
SCHEMA = json.loads((ROOT / "runtime" / "result.schema.json").read_text())


def records(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_the_report(capsys, measured):
    assert main([str(EXAMPLE)]) == 0
    report = capsys.readouterr().out
    assert f"ok, Cobb angle {measured.cobb_angle:.1f} deg (90% interval" in report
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
    "arguments",
    [
        [],
        *(
            ["a", *wrong.split(" ")]
            for wrong in (
                "--what",
                "--threads 0",
                "--pixel-spacing 0 1",
                "--device cuda:x",
                "--identifiers",
                "--cluster ",
            )
        ),
    ],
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
    assert len([path for path in written if not path.name.startswith(".")]) == 8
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


def test_a_full_disk_and_a_closed_pipe_end_with_a_sentence():
    reader, closed_pipe = os.pipe()
    os.close(reader)
    for sink, cause in ((os.open("/dev/full", os.O_WRONLY), "No space"), (closed_pipe, "Broken")):
        run = run_python(
            "-m", "runtime", EXAMPLE, capture_output=False, stdout=sink, stderr=subprocess.PIPE
        )
        os.close(sink)
        assert (run.returncode, run.stderr.count("\n"), cause in run.stderr) == (1, 1, True)


def test_a_terminal_shows_progress():
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "runtime", EXAMPLE, EXAMPLE, "--json"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, cwd=ROOT)
    assert len(run.stdout.splitlines()) == 2
    assert b"film" in os.read(screen, 4096)


def test_help_lists_the_subcommands_and_a_folder_of_that_name_needs_a_dot(drawn, vldet, capsys):
    for arguments, expected in ((["--help"], "vldet node "), (["compare", "-h"], "vldet compare")):
        with pytest.raises(SystemExit):
            main(arguments)
        assert expected in capsys.readouterr().out
    put("node/a.bmp", encoded(drawn, ".bmp"))
    assert [line["status"] for line in vldet("./node")] == ["ok"]


def test_a_plain_run_loads_no_library_that_it_does_not_use():
    program = "import sys, runtime.commands as c; c.main(sys.argv[1:]); print(*sys.modules)"
    loaded = set(run_python("-c", program, EXAMPLE, "--json", check=True).stdout.split())
    assert not loaded & {"torch", "distributed", "filelock", "pydicom", "pynetdicom", "tqdm"}


def test_a_numbered_gpu_reaches_the_analyzer(monkeypatch, capsys):
    def refuse(model, device, threads):
        raise BackendError(f"Asked for {device}.")

    monkeypatch.setattr(common, "Analyzer", refuse)
    assert main([str(EXAMPLE), "--device", "cuda:1"]) == 1
    assert "Asked for cuda:1." in capsys.readouterr().err


def test_linear_takes_the_logarithm(drawn, vldet, analyzer):
    raw = (60000 * np.exp(drawn / -50.0)).astype(np.uint16)
    put("raw.png", encoded(raw, ".png"))
    (line,) = vldet("raw.png", "--linear")
    assert Result.from_dict(line) == analyzer.analyze(raw, linear=True) != analyzer.analyze(raw)


def test_its_own_outputs_are_passed_over_whatever_their_names(drawn, vldet):
    put("in/film", dicom(drawn))
    for n, output in enumerate(vldet("in", "--overlay", "--sr", "--sc")[0]["outputs"][:-1]):
        os.rename(output, f"in/IM{n}")
    assert [line["source"] for line in vldet("in", "--resume")] == ["in/film"]
    assert vldet("in/IM1")[0]["reasons"] == ["own_output"]


@pytest.mark.parametrize(
    ("kind", "cause"), [(MemoryError, "not enough memory"), (KeyError, "bug in vldet: KeyError")]
)
def test_a_failure_that_is_not_the_films_says_so_and_the_rest_go_on(
    vldet, monkeypatch, kind, cause
):
    def fail(*_):
        raise kind("Müller")

    monkeypatch.setattr(Analyzer, "analyze", fail)
    errors = [line["error"] for line in vldet(EXAMPLE, EXAMPLE, status=1)]
    assert [cause in error and "Müller" not in error for error in errors] == [True, True]
