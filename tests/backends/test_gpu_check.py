"""The GPU check and its pack, rehearsed on the CPU."""

import os
import shutil
import time
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from conftest import CHECKPOINT, EXAMPLE, run_python

from benchmarks import gpu_check, gpu_pack
from benchmarks.apart import apart
from benchmarks.common import load_films
from benchmarks.variants import VARIANTS
from runtime import BackendError

SOUND = VARIANTS["ONNX Runtime CPU FP16"]


def crash(path):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def fail(path):
    raise RuntimeError("an error of its\nown | kind")


def test_a_back_end_that_crashes_is_reported_and_the_check_goes_on(tmp_path, monkeypatch):
    broken = [replace(SOUND, name=open_.__name__, open=open_) for open_ in (crash, fail)]
    monkeypatch.setattr(gpu_check, "DEPLOYED", [*broken, SOUND])
    monkeypatch.setattr(gpu_check, "MOST_FILMS", 2)
    # The paper's network takes seconds for each film.
    monkeypatch.setattr(gpu_check, "BASELINES", {"cpu": VARIANTS["ONNX Runtime CPU INT8"]})
    checkpoints = {"edge": CHECKPOINT, "paper": CHECKPOINT}
    monkeypatch.setattr(gpu_check, "preset_checkpoints", lambda _: checkpoints)
    out = tmp_path / "report.md"
    assert gpu_check.main(["--device=cpu", "--seconds=0", f"--out={out}"]) == 1

    report = " ".join(out.read_text().split())
    assert "| crash | FAIL | Its process crashed with SIGABRT. |" in report
    assert "| fail | FAIL | RuntimeError: an error of its own / kind |" in report
    assert report.count(f"{SOUND.name} | pass | 2/2 films the same") == 2
    assert "| 1.0x |" in report and "films a second" in report and "host function" in report
    assert "FAIL:" not in report and "NOT accepted" in report


def test_a_step_that_hangs_is_stopped():
    with pytest.raises(BackendError, match="stopped after 0 s"):
        apart(time.sleep, 600, seconds=0.01)


def test_only_a_check_with_a_pass_and_no_failure_is_accepted(tmp_path):
    report = gpu_check.Report(tmp_path / "report.md", "")
    report.parity.append(("edge", "absent", "skipped", ""))
    assert not report.accepted
    report.parity.append(("edge", "present", "pass", ""))
    assert report.accepted
    report.failures.append("its timing crashed")
    assert not report.accepted


def test_the_pack_runs_from_its_own_files_and_keeps_to_its_time(tmp_path, drawn):
    (tmp_path / "films").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "films" / "a name.png")
    pack = tmp_path / "gpu-check.pyz"
    gpu_pack.pack(pack, tmp_path / "films", wheels=[])
    with zipfile.ZipFile(pack) as archive:
        (film,), _ = load_films(tmp_path / archive.extract("films.npz", tmp_path), most=9)
    np.testing.assert_array_equal(film.pixels, drawn)

    run = run_python(pack, "--device=cpu", "--minutes=0", cwd=tmp_path)
    report = (tmp_path / "gpu-check.md").read_text()
    assert (run.returncode, run.stdout.strip()) == (1, report.strip()), run.stderr
    assert "1 real films" in report and "no time left" in report
