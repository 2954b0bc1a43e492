"""Time one back end in a process of its own, so that start-up and memory are its alone.

python -m benchmarks.timing VARIANT MODEL FILMS SECONDS LAUNCH_TIME
"""

import json
import pickle
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.variants import VARIANTS, Variant
from runtime import Analyzer, BackendError
from runtime.backends.base import Backend, HostBackend, Look
from runtime.read.film import Film

WARM_UP_FILMS = 3
FEWEST_FILMS = 10


class Stopwatch(Backend):
    """Wraps a back end, and sums the seconds of each of its stages."""

    def __init__(self, backend: Backend):
        self.backend, self.info, self.name = backend, backend.info, backend.name
        self.seconds: Counter[str] = Counter()
        if isinstance(backend, HostBackend):
            backend.run = self._timed("network", backend.run)  # type: ignore[method-assign, assignment]

    def _timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            value = function(*arguments)
            self.seconds[stage] += time.perf_counter() - started  # type: ignore[assignment]
            return value

        return timed

    @contextmanager
    def open(self, film: Film) -> Iterator[Look]:
        with ExitStack() as stack:
            look = self._timed("upload", stack.enter_context)(self.backend.open(film))
            yield self._timed("look", look)

    def close(self) -> None:
        self.backend.close()


def megabytes(field: str) -> float:
    """VmHWM is the peak of host memory; `getrusage` would count the parent process's too."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rf"{field}:\s*(\d+)", status.read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def save_films(films: Sequence[Film], folder: Path) -> Path:
    folder.mkdir()
    for index, film in enumerate(films):
        plain = Film(film.pixels, film.pixel_aspect, film.inverted)
        (folder / f"{index:04}").write_bytes(pickle.dumps(plain))
    return folder


def time_apart(variant: Variant, model: Path, films: Path, seconds: float) -> dict[str, float]:
    """Milliseconds, but for `start_s` and `peak_mb`."""
    arguments = (variant.name, model, films, seconds, time.time())
    command = [sys.executable, "-m", "benchmarks.timing", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if run.returncode:
        reason = run.stderr.strip().rpartition("\n")[2] or f"exit status {run.returncode}"
        raise BackendError(f"{variant.name} failed: {reason}")
    return dict(json.loads(run.stdout))


def main(name: str, model: str, folder: str, seconds: str, launched: str) -> None:
    # One film is in memory at a time, as in a device.
    films = (pickle.loads(path.read_bytes()) for path in cycle(sorted(Path(folder).iterdir())))
    watch = Stopwatch(VARIANTS[name].open(Path(model)))
    with Analyzer(watch) as analyzer:
        analyzer.analyze(next(films))
        start_s = time.time() - float(launched)
        for _ in range(WARM_UP_FILMS):
            analyzer.analyze(next(films))
        samples: list[tuple[float, ...]] = []
        deadline = time.perf_counter() + float(seconds)
        while len(samples) < FEWEST_FILMS or time.perf_counter() < deadline:
            film, stages = next(films), watch.seconds
            stages.clear()
            started = time.perf_counter()
            analyzer.analyze(
                film.pixels, pixel_spacing=(film.pixel_aspect, 1), inverted=film.inverted
            )
            total = time.perf_counter() - started
            compute = stages["network"] or stages["look"]  # a GPU's includes its preprocessing
            host = total - stages["upload"] - stages["look"]
            samples.append((total, stages["upload"], stages["look"] - compute, compute, host))
    milliseconds = 1000 * np.array(samples)
    names = ("median", "upload", "preprocess", "compute", "host")
    figures = dict(zip(names, np.median(milliseconds, axis=0), strict=True))
    p99 = np.percentile(milliseconds[:, 0], 99)
    print(json.dumps({**figures, "p99": p99, "start_s": start_s, "peak_mb": megabytes("VmHWM")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
