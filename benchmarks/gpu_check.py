"""Accept a GPU: parity of each back end that it has, then their speed. Exit 0 only if all pass."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.common import describe_machine, load_films, preset_checkpoints, table
from benchmarks.fps import speed_table
from export.suite import check_parity
from export.variants import DEPLOYED
from runtime.backends.driver import Gpu
from runtime.files import write_atomically
from train.command import run_command

MOST_FILMS = 32
SEEDED_FILMS = 2  # the reference for `paper` is slow on a board's CPU


def check(data: Path | None, out: Path, device: str = "cuda", seconds: float = 2) -> int:
    if device == "cuda":
        Gpu().close()
    films, what = load_films(data, MOST_FILMS)
    variants = [variant for variant in DEPLOYED if variant.device == device]
    sections: list[str] = []

    def report(section: str) -> None:
        print(section)
        sections.append(section)
        write_atomically(out, "\n".join(sections).encode())  # a later crash keeps the rest

    report(f"# vldet GPU check\n\n{describe_machine()}\n\n{what}; `paper` has seeded weights.\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoints = preset_checkpoints(folder)
        verdicts = [
            (preset, verdict)
            for preset, checkpoint in checkpoints.items()
            for verdict in check_parity(
                checkpoint, films[:SEEDED_FILMS] if preset == "paper" else films, folder, variants
            )
        ]
        rows = [(preset, v.variant.name, v.outcome, v.detail) for preset, v in verdicts]
        report(table(("preset", "back end", "parity", "against PyTorch FP32"), rows))
        failed = [verdict.variant for _, verdict in verdicts if verdict.outcome == "FAIL"]
        sound = [variant for variant in variants if variant not in failed]
        report(speed_table(checkpoints, sound, films, folder, seconds)[0])
    accepted = not failed and any(verdict.outcome == "pass" for _, verdict in verdicts)
    report("Accepted.\n" if accepted else "NOT accepted: a back end failed, or none ran.\n")
    return int(not accepted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="real films (default: drawn)")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"), metavar="FILE")
    options = parser.parse_args()
    return run_command(lambda: check(options.data, options.out))


if __name__ == "__main__":
    sys.exit(main())
