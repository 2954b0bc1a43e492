"""Speed from film in memory to result, for each preset and back end, beside the baseline.

The baseline is the `paper` network with dense heads, in eager FP32 PyTorch on the same device.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import describe_machine, load_films, preset_checkpoints, table
from benchmarks.interfaces import interface_table, whole_films
from benchmarks.timing import save_films, time_apart
from benchmarks.variants import BASELINES, DEPLOYED, Variant
from runtime.commands.tools import run_command
from runtime.read.film import Film

COLUMNS = {
    "median": ("median ms", ".2f"),
    "p99": ("p99 ms", ".2f"),
    "upload": ("upload", ".2f"),
    "preprocess": ("preprocess", ".2f"),
    "compute": ("compute", ".2f"),
    "host": ("host", ".2f"),
    "start_s": ("start-up s", ".2f"),
    "peak_mb": ("peak MB", ".0f"),
}


def speed_table(
    checkpoints: dict[str, Path],
    variants: Sequence[Variant],
    films: Sequence[Film],
    folder: Path,
    seconds: float,
) -> tuple[str, dict[str, float]]:
    """The table, and each device's baseline in milliseconds."""
    saved = save_films(films, Path(tempfile.mkdtemp(dir=folder)) / "films")
    baselines = [BASELINES[device] for device in sorted({variant.device for variant in variants})]
    absent = {v.name: reason for v in (*baselines, *variants) if (reason := v.why_absent())}
    runs = [("paper", baseline) for baseline in baselines]
    runs += [(preset, variant) for preset in checkpoints for variant in variants]
    rows, baseline_ms = [], {}
    for preset, variant in runs:
        if variant.name not in absent:
            print(f"Timing {preset}, {variant.name}", file=sys.stderr)
            figures = time_apart(
                variant, variant.build(checkpoints[preset], folder), saved, seconds
            )
            if variant in baselines:
                baseline_ms[variant.device] = figures["median"]
            ratio = baseline_ms.get(variant.device, float("nan")) / figures["median"]
            cells = [format(figures[name], spec) for name, (_, spec) in COLUMNS.items()]
            fps = f"{1000 / figures['median']:.1f}"
            rows.append([preset, variant.name, fps, f"{ratio:.1f}x", *cells])
    header = ["preset", "back end", "FPS", "ratio", *(title for title, _ in COLUMNS.values())]
    skipped = "".join(f"\nSkipped {name}: {reason}" for name, reason in absent.items())
    return f"{table(header, rows)}{skipped}\n", baseline_ms


def run(options: argparse.Namespace) -> None:
    films, what = load_films(options.data, most=128)
    print(f"{describe_machine()}\n\n{what}; `paper` has seeded weights.\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoints = preset_checkpoints(folder)
        text, baseline_ms = speed_table(checkpoints, DEPLOYED, films, folder, options.seconds)
        print(text)
        big = whole_films(options.large, films)
        int8 = [variant for variant in DEPLOYED if variant.precision == "int8"]
        print(f"{len(big)} whole films of 13 megapixels.\n")
        print(speed_table(checkpoints, int8, list(map(Film, big)), folder, options.seconds)[0])
        if options.interfaces:
            print(interface_table(films, options.data, big, baseline_ms["cpu"], folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="AASCE or any films (default: drawn films)")
    add("--large", type=Path, metavar="DIR", help="uncropped films (default: drawn films)")
    add("--seconds", type=float, default=4, help="of timing for each row")
    add("--interfaces", action=argparse.BooleanOptionalAction, default=True,
        help="time files, the command, outputs and training too (default: on)")  # fmt: skip
    options = parser.parse_args()
    return run_command(lambda: run(options))


if __name__ == "__main__":
    sys.exit(main())
