"""The package as users get it, in an empty environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import EXAMPLE, FILMS, ROOT
from forms import deep, dicom
from pydicom import uid

PYTHON = os.environ.get("VLDET_OLDEST_PYTHON", sys.executable)


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_wheels_offline_and_from_a_git_url(tmp_path, analyzer, drawn):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    real = sorted(FILMS.glob("aasce/data/training/*.jpg"))
    shutil.copy(real[0] if real else EXAMPLE, tmp_path / "film")
    (tmp_path / "coded").write_bytes(dicom(deep(drawn), uid.JPEGLosslessSV1, bits=12))
    expected = analyzer.analyze(tmp_path / "film").cobb_angle

    # The embedding guide's offline install comes first.
    run(PYTHON, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "wheel", "--wheel-dir", "wheels", ROOT, cwd=tmp_path)
    for source in (
        ("--no-index", "--find-links", "wheels", "vldet"),
        ("--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"),
    ):
        run("env/bin/pip", "install", "--no-compile", *source, cwd=tmp_path)
        line = run("env/bin/vldet", "film", "--json", cwd=tmp_path)
        assert json.loads(line)["cobb_angle"] == pytest.approx(expected, abs=0.2)
    assert "sr.dcm" in run("env/bin/vldet", "coded", "--sr", "--sc", cwd=tmp_path)
    assert "torch" not in run("env/bin/pip", "list", cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("env/lib/*/site-packages/runtime/**/*")} >= {
        "edge.fp16.onnx",
        "preprocess.cu",
        "result.schema.json",
    }


def test_setup_replaces_an_environment_of_another_python(tmp_path):
    """The project is empty, so that nothing is fetched."""
    version = "{}.{}".format(*sys.version_info)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_text(f"{version}\n")
    stale = tmp_path / ".venv" / "bin" / "python"
    stale.parent.mkdir(parents=True)
    stale.write_text("#!/bin/sh\necho Python 3.10.0\n")
    stale.chmod(0o755)
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [tmp_path / "scripts" / "setup"], env={**os.environ, "PATH": path}, capture_output=True
    )
    assert b"pyproject.toml" in done.stderr  # it came as far as installing
    assert run(stale, "--version", cwd=tmp_path).startswith(f"Python {version}.")
