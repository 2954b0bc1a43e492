"""Where one back end's time goes: with several threads, on the host, and on the GPU."""

import cProfile
import pstats
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from benchmarks.common import table
from benchmarks.variants import Variant
from runtime import Analyzer
from runtime.read.film import Film

THREAD_COUNTS = (1, 2, 4)
LONGEST_LIST = 12


def profile(variant: Variant, model: Path, films: Sequence[Film], seconds: float) -> str:
    with Analyzer(variant.open(model)) as analyzer:
        analyzer.warmup()
        tables = [_throughput(analyzer, films, seconds), _host_functions(analyzer, films)]
        if variant.device == "cuda":
            tables.append(_kernels(analyzer, films))
    return "\n".join(tables)


def _throughput(analyzer: Analyzer, films: Sequence[Film], seconds: float) -> str:
    def count_until(deadline: float) -> int:
        waiting, count = cycle(films), 0
        while not count or time.perf_counter() < deadline:
            analyzer.analyze(next(waiting))
            count += 1
        return count

    rows = []
    for threads in THREAD_COUNTS:
        with ThreadPoolExecutor(threads) as pool:
            started = time.perf_counter()
            count = sum(pool.map(count_until, [started + seconds] * threads))
        rows.append((str(threads), f"{count / (time.perf_counter() - started):.1f}"))
    return table(("threads", "films a second"), rows)


def _host_functions(analyzer: Analyzer, films: Sequence[Film]) -> str:
    with cProfile.Profile() as profiler:
        for film in films:
            analyzer.analyze(film)
    functions = pstats.Stats(profiler).stats.items()  # type: ignore[attr-defined]
    costs = {f"{Path(file).name}: {name}": own for (file, _, name), (_, _, own, *_) in functions}
    return _costliest("host function", costs, len(films))


def _kernels(analyzer: Analyzer, films: Sequence[Film]) -> str:
    """PyTorch's profiler sees every kernel of the process, whichever library launched it."""
    import torch
    from torch.profiler import ProfilerActivity

    if not torch.cuda.is_available():
        return "The list of kernels needs a CUDA build of PyTorch.\n"
    with torch.profiler.profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for film in films:
            analyzer.analyze(film)
    costs = {event.key: event.self_device_time_total / 1e6 for event in profiler.key_averages()}
    return _costliest("GPU kernel or copy", costs, len(films))


def _costliest(title: str, seconds: dict[str, float], film_count: int) -> str:
    ranked = sorted(seconds.items(), key=lambda item: -item[1])[:LONGEST_LIST]
    rows = [(name[:80], f"{1000 * cost / film_count:.3f}") for name, cost in ranked]
    total = ("all, with those not listed", f"{1000 * sum(seconds.values()) / film_count:.3f}")
    return table((title, "ms a film"), [*rows, total])
