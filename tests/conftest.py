import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from runtime import Analyzer
from runtime.commands import main
from runtime.read import read_film
from train.synthetic import example_film

ROOT = Path(__file__).parents[1]
FILMS = Path(os.environ.get("VLDET_FILMS", ROOT.parent / "shared" / "data"))
CHECKPOINT = ROOT / "weights" / "edge.safetensors"
EXAMPLE = ROOT / "examples" / "synthetic.png"


def pytest_configure():
    """Give each parallel worker its own cores: thread pools that share one wait on each other."""
    if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
        share = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(cores))
        os.sched_setaffinity(0, cores[worker % share :: share])


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "cwd": ROOT, **options})


def small_config(preset="edge", **changes):
    """The preset's network on an input small enough to train in seconds."""
    from train.config import PRESETS

    return replace(PRESETS[preset][0], input_height=256, input_width=96, **changes)


@pytest.fixture(scope="session")
def films():
    if not (FILMS / "aasce").is_dir():
        pytest.skip("needs real films: set VLDET_FILMS (see docs/development.md)")
    return FILMS


@pytest.fixture(scope="session")
def validation_films(films):
    from train.labels.aasce import read_split
    from train.labels.patients import split_by_patient

    return split_by_patient(read_split(films / "aasce", "training"), 0.15)[1]


@pytest.fixture(scope="session")
def five_films(validation_films):
    return [read_film(film.path).pixels for film in validation_films[::14]]


@pytest.fixture(scope="session")
def analyzer():
    with Analyzer() as shipped:
        yield shipped


@pytest.fixture(scope="session")
def drawn():
    """The example's pixels. Read-only, as tests share them."""
    pixels = example_film()[0]
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def measured(analyzer, drawn):
    return analyzer.analyze(drawn)


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """Where `Variant.build` keeps its graphs, so that each is exported once."""
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="session")
def paper_checkpoint(exports):
    from train.seeded import seeded_checkpoint

    # Every kind of layer that the preset has, but few and narrow, as exporting them is slow.
    widths = (16, 32, 32, 64)
    shape = {"stage_widths": widths, "block_widths": widths, "stage_depths": (1, 1, 1, 1)}
    config = small_config("paper", **shape, decoder_widths=(32, 32, 16), head_width=32)
    seeded_checkpoint(config).save(exports / "paper.safetensors")
    return exports / "paper.safetensors"


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def vldet(capsys):
    """Runs the command with --json and returns its lines. `vldet.said` is its standard error."""

    def call(*arguments, status=0):
        assert main([*map(str, arguments), "--json"]) == status
        out, call.said = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()]

    return call
