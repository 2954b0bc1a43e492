"""The default model against the baseline, in turns, so that both meet the same load on a machine.

python -m benchmarks.ratio --data DIR --large DIR
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.common import describe_machine, film_paths, load_films, preset_checkpoints, table
from benchmarks.interfaces import command_ms_a_film, median_ms, python_ms, whole_films
from benchmarks.variants import BASELINES
from runtime import Analyzer
from runtime.commands.tools import run_command
from runtime.geometry import Array

FILMS_A_TURN = 32


def analysis_ms(analyzer: Analyzer, films: Iterable[Array]) -> float:
    """Each film is a fresh copy, as if a detector had just written it."""
    return median_ms((partial(analyzer.analyze, film.copy()) for film in films), rounds=1)


def turns(data: Path, large: Path, rounds: int) -> Iterator[tuple[str, float, float]]:
    """What was measured, the baseline's milliseconds a film, and ours."""
    films, paths = load_films(data, most=128)[0], film_paths(data)
    cropped, whole = cycle(film.pixels for film in films), cycle(whole_films(large, films))
    with tempfile.TemporaryDirectory() as folder:
        baseline = Analyzer(BASELINES["cpu"].open(preset_checkpoints(Path(folder))["paper"]))
    with baseline, Analyzer() as ours:
        baseline.warmup()
        ours.warmup()
        for _ in range(rounds):
            for name, source in (("13-megapixel whole film", whole), ("cropped film", cropped)):
                slow = analysis_ms(baseline, islice(source, 1))
                yield name, slow, analysis_ms(ours, islice(source, FILMS_A_TURN))
            start_up = python_ms("-m", "runtime", paths[0], "--json", rounds=1)
            yield "`vldet DIR --json`, cropped films", slow, command_ms_a_film(paths, start_up, 1)


def run(options: argparse.Namespace) -> None:
    times = defaultdict(list)
    for name, *pair in turns(options.data, options.large, options.rounds):
        times[name].append(pair)
    rows = []
    for name, pairs in times.items():
        slow, quick = np.array(pairs).T
        low, middle, high = np.percentile(slow / quick, (25, 50, 75))
        ratio = f"{middle:.0f}x ({low:.0f} to {high:.0f})"
        rows.append([name, f"{np.median(slow):.0f}", f"{np.median(quick):.1f}", ratio])
    print(
        describe_machine(),
        table(("", "baseline ms", "vldet ms", "ratio (quartiles)"), rows),
        sep="\n\n",
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.ratio", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="AASCE or any cropped films")
    add("--large", type=Path, required=True, metavar="DIR", help="uncropped films")
    add("--rounds", type=int, default=15)
    options = parser.parse_args()
    return run_command(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
