"""Accept a GPU: each back end's parity, speed and profile. Exit 0 only if all pass."""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from benchmarks.apart import apart
from benchmarks.common import describe_machine, load_films, preset_checkpoints, table
from benchmarks.gpu_profile import profile
from benchmarks.suite import Suite
from benchmarks.timing import save_films, time_apart
from benchmarks.variants import BASELINES, DEPLOYED, Variant
from runtime.backends import SHIPPED_FP16, SHIPPED_INT8
from runtime.backends.driver import Gpu
from runtime.commands.tools import run_command
from runtime.errors import BackendError
from runtime.files import write_atomically
from runtime.read.film import Film

MOST_FILMS = 32
SEEDED_FILMS = 2  # the reference for `paper` is slow on a board's CPU
LONGEST_STEP_S = 1800  # a board takes many minutes to build `paper`
SHORTEST_STEP_S = 20  # with less time left, no step begins
MILLISECONDS = ("median", "p99", "upload", "preprocess", "compute", "host")


class Report:
    """Written again after each step, so that whatever stops the check leaves the rest."""

    def __init__(self, out: Path, title: str):
        self.out, self.title = out, title
        self.parity: list[tuple[str, str, str, str]] = []
        self.speed: list[tuple[str, str, dict[str, float]]] = []
        self.profiles: list[str] = []
        self.failures: list[str] = []

    @property
    def accepted(self) -> bool:
        outcomes = {outcome for _, _, outcome, _ in self.parity}
        return "pass" in outcomes and "FAIL" not in outcomes and not self.failures

    def _speed_table(self) -> str:
        baselines = {variant.name for variant in BASELINES.values()}
        baseline_ms = next((ms["median"] for _, name, ms in self.speed if name in baselines), None)
        rows = [
            (
                *(preset, name, f"{1000 / ms['median']:.1f}"),
                f"{baseline_ms / ms['median']:.1f}x" if baseline_ms else "",
                *(f"{ms[stage]:.3f}" for stage in MILLISECONDS),
            )
            for preset, name, ms in self.speed
        ]
        header = ("preset", "back end", "FPS", "ratio", *(f"{stage} ms" for stage in MILLISECONDS))
        return table(header, rows)

    def write(self, ending: str = "The check did not finish.") -> str:
        sections = [
            self.title,
            table(("preset", "back end", "parity", "against PyTorch FP32"), self.parity),
            self._speed_table(),
            *self.profiles,
            *(f"FAIL: {failure}\n" for failure in self.failures),
            f"{ending}\n",
        ]
        text = "\n".join(sections)
        write_atomically(self.out, text.encode())
        return text


class Check:
    """Every step runs in a process of its own, and one that fails does not stop the next."""

    def __init__(
        self, report: Report, films: Sequence[Film], folder: Path, seconds: float, deadline: float
    ):
        self.report, self.films, self.folder = report, films, folder
        self.seconds, self.deadline = seconds, deadline
        self.checkpoints = preset_checkpoints(folder)
        self.saved = save_films(films, folder / "films")
        for graph in (SHIPPED_FP16, SHIPPED_INT8):  # it is these that a device runs
            shutil.copy(graph, folder)

    def run(self, variants: Sequence[Variant], baseline: Variant) -> None:
        """What ships comes first, in case time runs out."""
        sound = self.judge("edge", variants, self.films)
        for variant in sound:
            self.step(self.time, "edge", variant)
        if sound:
            self.step(self.time, "paper", baseline)
        for variant in sound:
            self.step(self.profile, "edge", variant)
        for variant in self.judge("paper", sound, self.films[:SEEDED_FILMS]):
            self.step(self.time, "paper", variant)

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left < SHORTEST_STEP_S:
            raise BackendError("There was no time left to run it.")
        return min(left, LONGEST_STEP_S)

    def step(self, action: Callable[[str, Variant], None], preset: str, variant: Variant) -> None:
        print(f"{action.__name__}: {preset}, {variant.name}", file=sys.stderr)
        try:
            self.seconds_left()
            action(preset, variant)
        except BackendError as error:
            self.report.failures.append(f"{action.__name__}, {preset}, {variant.name}: {error}")
        self.report.write()

    def judge(
        self, preset: str, variants: Sequence[Variant], films: Sequence[Film]
    ) -> list[Variant]:
        """Those that pass."""
        suite = cache(lambda: Suite(self.checkpoints[preset], films, self.folder))
        sound = []

        def parity(preset: str, variant: Variant) -> None:
            verdict = suite().judge(variant, isolate=True, seconds=self.seconds_left())
            detail = " ".join(verdict.detail.replace("|", "/").split())  # one cell of a table
            self.report.parity.append((preset, variant.name, verdict.outcome, detail))
            if verdict.outcome == "pass":
                sound.append(variant)

        for variant in variants:
            self.step(parity, preset, variant)
        return sound

    def time(self, preset: str, variant: Variant) -> None:
        if reason := apart(variant.why_absent, seconds=self.seconds_left()):
            self.report.parity.append((preset, variant.name, "skipped", reason))
            return
        model = variant.build(self.checkpoints[preset], self.folder)
        figures = time_apart(variant, model, self.saved, self.seconds)
        self.report.speed.append((preset, variant.name, figures))

    def profile(self, preset: str, variant: Variant) -> None:
        model = variant.build(self.checkpoints[preset], self.folder)
        text = apart(profile, variant, model, self.films, self.seconds, seconds=self.seconds_left())
        self.report.profiles.append(f"## {variant.name}\n\n{text}")


def check(options: argparse.Namespace) -> int:
    deadline = time.monotonic() + 60 * options.minutes
    if options.device == "cuda":
        Gpu().close()
    films, what = load_films(options.data, MOST_FILMS)
    title = f"# vldet GPU check\n\n{describe_machine()}\n\n{what}; `paper` has seeded weights.\n"
    report = Report(options.out, title)
    report.write()
    variants = [variant for variant in DEPLOYED if variant.device == options.device]
    with tempfile.TemporaryDirectory() as folder:
        steps = Check(report, films, Path(folder), options.seconds, deadline)
        steps.run(variants, BASELINES[options.device])
    ending = "Accepted." if report.accepted else "NOT accepted: a step failed, or no back end ran."
    print(report.write(ending))
    return int(not report.accepted)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="real films (default: drawn)")
    add("--out", type=Path, default=Path("gpu-check.md"), metavar="FILE")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the check")
    add("--seconds", type=float, default=2, help="of timing for each figure")
    add("--minutes", type=float, default=float("inf"), help="leave out what does not fit in these")
    options = parser.parse_args(argv)
    return run_command(lambda: check(options))


if __name__ == "__main__":
    sys.exit(main())
