"""The manual's examples run, and its tables and links match the code."""

import re
import shlex
import shutil

import numpy as np
import pytest
from conftest import EXAMPLE, ROOT
from forms import dicom

from benchmarks.variants import VARIANTS
from export.trt import main as export_trt
from runtime import REASONS
from runtime.commands import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, kinds):
    return re.findall(rf"^```(?:{kinds})\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def device_files(drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "film.dcm").write_bytes(dicom(drawn))
    (drawn.astype(np.uint16) * 16).tofile("frame.raw")
    shutil.copytree(EXAMPLE.parent, "examples")


@pytest.mark.parametrize("page", ["README.md", "docs/embedding.md", "docs/results.md"])
def test_python_examples(page, device_files):
    names = {}
    exec("".join(blocks(page, "python")), names)
    assert names["result"].cobb_angle == pytest.approx(32, abs=2)


def test_the_gpu_example(device_files):
    if reason := VARIANTS["TensorRT FP16"].why_absent():
        pytest.skip(reason)
    assert export_trt([]) == 0
    names = {}
    exec("".join(blocks("docs/embedding.md", "python|python gpu")), names)
    assert names["result"].cobb_angle == pytest.approx(32, abs=2)


def test_command_examples(device_files, capsys):
    for line in blocks("docs/usage.md", "sh")[0].splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 0
        assert "synthetic.png" in capsys.readouterr().out


def test_every_reason_is_listed_with_its_sentence():
    page = (ROOT / "docs" / "results.md").read_text()
    assert dict(re.findall(r"\| `(\w+)` \| (?:rejected|review) \| (.*) \|", page)) == REASONS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.M)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles),
        ]
