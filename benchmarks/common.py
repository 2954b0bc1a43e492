"""What the benchmarks share: their films, their checkpoints and their tables."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import cv2

from export.parity import drawn_films
from runtime.backends import default_threads, open_backend
from runtime.backends.base import Backend
from runtime.backends.driver import Gpu
from runtime.errors import BackendError
from runtime.read.film import Film
from train.aasce import list_films
from train.backend import TorchBackend
from train.checkpoint import Checkpoint
from train.config import PRESETS
from train.dataset import open_film
from train.seeded import seeded_checkpoint

SHIPPED_CHECKPOINT = Path(__file__).parents[1] / "weights" / "edge.safetensors"
TYPICAL_SIZE = (900, 2400)  # width and height of an AASCE film
PACKAGES = (
    *("numpy", "opencv-python-headless", "torch", "onnxruntime", "onnxruntime-gpu", "openvino"),
    *("cuda-bindings", "tensorrt", "tensorrt-cu13", "tensorrt-rtx-cu13"),
)


def open_model(path: Path | None) -> Backend:
    """A checkpoint, an ONNX model, an engine, or by default the shipped model."""
    if path and path.suffix == ".safetensors":
        return TorchBackend(Checkpoint.load(path))
    return open_backend(path, None, None)


def film_paths(data: Path) -> list[Path]:
    """The test films of an AASCE layout, or else the folder's own."""
    return list_films(data / "data" / "test" if (data / "data" / "test").is_dir() else data)


def load_films(data: Path | None, most: int) -> tuple[list[Film], str]:
    """Films in memory, and what they are."""
    if data:
        films = [open_film(path) for path in film_paths(data)[:most]]
        return films, f"{len(films)} real films"
    films = [Film(cv2.resize(film.pixels, TYPICAL_SIZE)) for film in drawn_films(min(most, 16))]
    return films, f"{len(films)} drawn films"


def preset_checkpoints(folder: Path) -> dict[str, Path]:
    """No `paper` weights ship, and speed does not depend on them, so those are seeded."""
    seeded_checkpoint(PRESETS["paper"][0]).save(folder / "paper.safetensors")
    return {"paper": folder / "paper.safetensors", "edge": SHIPPED_CHECKPOINT}


def describe_machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    try:
        gpu = Gpu()
        gpu.close()
        graphics = f"{gpu.name} (sm_{gpu.architecture})"
    except BackendError:
        graphics = "no GPU"
    versions = ", ".join(
        f"{name} {package.version}"
        for name in PACKAGES
        for package in metadata.distributions(name=name)
    )
    cpu = f"{named[1] if named else platform.machine()}, {default_threads()} threads"
    return f"{cpu}; {graphics}; Python {platform.python_version()}, {versions}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
