"""What the benchmarks share: their films, their checkpoints and their tables.

torch and SciPy load only where they are used, as the GPU check starts many processes.
"""

import io
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np

from benchmarks.parity import drawn_films
from runtime.backends import default_threads, open_backend
from runtime.backends.base import Backend
from runtime.backends.driver import Gpu
from runtime.errors import BackendError
from runtime.read.film import Film

SHIPPED_CHECKPOINT = Path(__file__).parents[1] / "weights" / "edge.safetensors"
TYPICAL_SIZE = (900, 2400)  # width and height of an AASCE film
PACKAGES = (
    *("numpy", "opencv-python-headless", "torch", "onnxruntime", "onnxruntime-gpu", "openvino"),
    *("cuda-bindings", "tensorrt", "tensorrt-cu13", "tensorrt-rtx-cu13"),
)


def open_model(path: Path | None) -> Backend:
    """A checkpoint, an ONNX model, an engine, or by default the shipped model."""
    if path and path.suffix == ".safetensors":
        from train.backend import TorchBackend
        from train.checkpoint import Checkpoint

        return TorchBackend(Checkpoint.load(path))
    return open_backend(path, None, None)


def film_paths(data: Path) -> list[Path]:
    """The test films of an AASCE layout, or else the folder's own."""
    from train.films import list_films

    return list_films(data / "data" / "test" if (data / "data" / "test").is_dir() else data)


def load_films(data: Path | None, most: int) -> tuple[list[Film], str]:
    """Films in memory, and what they are."""
    if data:
        if data.suffix == ".npz":
            films = _read_films(data)[:most]
        else:
            from train.films import open_film

            films = [open_film(path) for path in film_paths(data)[:most]]
        return films, f"{len(films)} real films"
    films = [Film(cv2.resize(film.pixels, TYPICAL_SIZE)) for film in drawn_films(min(most, 16))]
    return films, f"{len(films)} drawn films"


def write_films(films: Sequence[Film]) -> bytes:
    """An .npz file for `load_films`, which needs no decoder and holds no name or header."""
    upright, content = [film.upright() for film in films], io.BytesIO()
    settings = [(film.pixel_aspect, film.inverted) for film in upright]
    np.savez(content, *(film.pixels for film in upright), settings=settings)
    return content.getvalue()


def _read_films(path: Path) -> list[Film]:
    with np.load(path) as arrays:
        return [
            Film(arrays[f"arr_{index}"], float(aspect), bool(inverted))
            for index, (aspect, inverted) in enumerate(arrays["settings"])
        ]


def preset_checkpoints(folder: Path) -> dict[str, Path]:
    """No `paper` weights ship, and speed does not depend on them, so those are seeded."""
    from train.config import PRESETS
    from train.seeded import seeded_checkpoint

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
    if platform.machine() == "x86_64":  # as the process sees it, which `without_vnni.c` changes
        seen = cv2.getCPUFeaturesLine().split()
        cpu += ", VNNI" if {"*AVX_VNNI", "*AVX512-CLX"} & set(seen) else ", no VNNI"
    return f"{cpu}; {graphics}; Python {platform.python_version()}, {versions}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
