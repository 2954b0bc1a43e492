"""Programs that hosts have written go on running."""

import shutil

import numpy as np
import pytest
from conftest import ROOT, run_python
from forms import dicom

# The Python examples in the manual of vldet 0.1.0, a file for each page. They are never updated.
PROGRAMS = sorted((ROOT / "tests" / "stored" / "programs-0.1").iterdir())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_the_first_releases_programs_still_run(program, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "film.dcm").write_bytes(dicom(drawn))
    (drawn.astype(np.uint16) * 16).tofile("frame.raw")
    names = {}
    exec(program.read_text(), names)
    assert names["result"].cobb_angle == pytest.approx(32, abs=2)


def test_the_runtime_works_when_copied_under_another_name(drawn, tmp_path):
    shutil.copytree(ROOT / "runtime", tmp_path / "host" / "spine")
    for name in ("runtime", "train", "export", "benchmarks"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('This is the host\\'s own module.')")
    (tmp_path / "film.dcm").write_bytes(dicom(drawn))
    program = """
from host.spine import Analyzer, Result, compare
from host.spine.commands import main
with Analyzer(threads=1) as analyzer:
    result = Result.from_json(analyzer.analyze("film.dcm").to_json())
assert abs(result.cobb_angle - 32) < 2 and not compare(result, result).changed
assert main(["film.dcm", "--overlay", "--sr", "--sc", "--csv", "table.csv", "--threads", "1"]) == 0
assert main(["compare", "film.dcm", "film.dcm", "--overlay", "--threads", "1"]) == 0
"""
    run = run_python("-c", program, cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, "")
