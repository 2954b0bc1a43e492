import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import run_python
from forms import encoded

from runtime.commands import main

MARKUP = "<img src=x onerror=alert(1)>&amp;"
BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
)


@pytest.fixture(scope="module")
def site(tmp_path_factory, drawn, measured):
    """Three films that vldet reads 1, -3 and 8 degrees off, and one of each kind that is left."""
    folder = tmp_path_factory.mktemp("site")
    for name in ("a", "b", MARKUP, "unread"):
        (folder / f"{name}.png").write_bytes(encoded(drawn, ".png"))
    (folder / "blank.png").write_bytes(encoded(np.zeros((600, 300), np.uint8), ".png"))
    offsets = {"a": 1, "b": -3, MARKUP: 8, "blank": 0, "</table><script>": 0}
    angles = {name: measured.cobb_angle - offset for name, offset in offsets.items()}
    rows = "".join(f'"{name}",{angle - 1},{angle + 1}\n' for name, angle in angles.items())
    (folder / "table.csv").write_text(f"film,reader <b>1,reader 2\n{rows}")
    return folder


def validate(site, *more):
    return ["validate", str(site), "--reference", str(site / "table.csv"), *map(str, more)]


@pytest.fixture(scope="module")
def report(site, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    code = (
        "import sys; from runtime.commands import main; sys.exit(main() or 'torch' in sys.modules)"
    )
    run = run_python("-c", code, *validate(site, "--json", "--report", path))
    assert (run.returncode, run.stderr) == (0, "")
    return json.loads(run.stdout), path


def test_the_figures(site, report):
    figures, _ = report
    assert (figures["mae"], figures["bias"]) == pytest.approx((4, 2), abs=0.01)
    assert (figures["measured"], figures["rejected"], figures["within_5"]) == (3, 1, 2 / 3)
    assert figures["between_readers"]["reader_to_reader"] == pytest.approx(2)
    assert figures["unmatched_films"] == [str(site / "unread.png")]
    assert [row["row"] for row in figures["unmatched_rows"]] == [6]


def test_the_page_is_self_contained(report):
    page = report[1].read_text()
    assert {link[:16] for link in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:image/jpeg;"}
    assert re.findall(r"/([^/]*)\.png<br>", page)[1:] == ["b", "a"]  # the worst comes first


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_users_text_stays_text_in_a_browser(report, tmp_path):
    command = ["chromium", *BROWSER_FLAGS, f"--user-data-dir={tmp_path}", "--dump-dom"]
    run = subprocess.run([*command, report[1].as_uri()], capture_output=True, text=True, timeout=90)
    counts = {tag: len(re.findall(f"<{tag}\\b", run.stdout)) for tag in ("img", "svg", "circle")}
    assert counts == {"img": 3, "svg": 2, "circle": 6}
    assert not re.search("<(script|b)>", run.stdout)
    assert "&lt;img src=x onerror=alert(1)&gt;&amp;amp;.png" in run.stdout


def test_the_text_lists_what_is_left_out(site, tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(b"not a film")
    arguments = validate(site)
    arguments[1:2] = [str(site / name) for name in ("b.png", "blank.png", "unread.png")]
    assert main([arguments[0], str(tmp_path), *arguments[1:]]) == 1
    text = capsys.readouterr().out
    assert "1 measured, 1 rejected, 1 unreadable, 1 without a reading. Rows not used: 2." in text
    assert re.search(r"mean absolute error +3\.0", text)
    assert all(part in text for part in ("blank.png", "not a DICOM", "unread.png", "<script>"))


def test_a_report_replaces_only_a_report(site, report, tmp_path, capsys):
    before = (site / "table.csv").read_bytes()
    assert main(validate(site, "--report", site / "table.csv")) == 1
    assert "no report of vldet's" in capsys.readouterr().err
    assert (site / "table.csv").read_bytes() == before

    again = shutil.copy(report[1], tmp_path)
    assert main(["validate", str(site / "blank.png"), *validate(site, "--report", again)[2:]]) == 1
    assert "0 measured, 1 rejected" in (tmp_path / "report.html").read_text()


def test_the_whole_films_table_as_it_is(films, capsys):
    two = [str(films / "uncropped" / f"01-July-2019-{number}.jpg") for number in (1, 4)]
    main(["validate", *two, "--reference", str(films / "uncropped-angles.csv"), "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert [film["reference"] for film in figures["films"]] == [24.4, 15.4]
    assert len(figures["unmatched_rows"]) == 24
