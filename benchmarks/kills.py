"""Kill a batch at random moments and resume it. It must end with the files of a clean run."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from runtime import Result
from runtime.commands.out_folder import RECORD, output_paths, stem_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "synthetic.png"
COMMAND = (
    *(sys.executable, "-m", "runtime", "films", "--resume", "--overlay"),
    *("--out", "run/out", "--csv", "run/all.csv"),
)


def files_under(folder: Path) -> dict[str, bytes]:
    """Hidden ones too."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def prepare(folder: Path, count: int) -> None:
    """Leave a past run with all that a run can meet: new, changed, failed and corrected films."""
    pixels = cv2.imread(str(EXAMPLE), cv2.IMREAD_GRAYSCALE)
    assert pixels is not None
    films = [folder / "films" / f"{n:03}.jpg" for n in range(count)]
    films[0].parent.mkdir()
    for n, film in enumerate(films):
        if n % 6 != 5:
            cv2.imwrite(str(film), pixels[:, n:])
    subprocess.run(COMMAND, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for n, film in enumerate(films):
        if n % 6 in (0, 1, 2):
            record = output_paths(folder / "run" / "out", stem_of(film))[RECORD]
            result = Result.from_json(record.read_bytes())
            record.write_text(result.remeasure(end_vertebrae=[(3, 9)]).to_json())
        if n % 6 in (1, 3, 5):
            cv2.imwrite(str(film), pixels[:, n:][:, ::-1])
        elif n % 6 == 2:
            film.write_bytes(film.read_bytes()[:5000])


def soak(folder: Path, kills: int, count: int, seed: int = 0) -> tuple[int, list[str]]:
    """How many batches were finished between the kills, and the files that came out wrong."""
    prepare(folder, count)
    run, before = folder / "run", folder / "before"
    shutil.copytree(run, before)

    def survives(seconds: float | None) -> bool:
        try:  # a timeout sends SIGKILL
            done = subprocess.run(COMMAND, cwd=folder, timeout=seconds, capture_output=True)
        except subprocess.TimeoutExpired:
            return False
        if b"Traceback" in done.stderr:
            raise RuntimeError(done.stderr.decode())
        return True

    started = time.perf_counter()
    survives(None)
    duration, clean = time.perf_counter() - started, files_under(run)
    rng, batches, wrong = random.Random(seed), 0, []
    while kills:
        shutil.rmtree(run)
        shutil.copytree(before, run)
        while not survives(rng.uniform(0, duration) if kills else None):
            kills -= 1
        files, batches = files_under(run), batches + 1
        wrong += [name for name in files | clean if files.get(name) != clean.get(name)]
    return batches, wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--count", type=int, default=30, help="films in the batch")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        batches, wrong = soak(Path(folder), options.kills, options.count)
    print(f"{options.kills} kills in {batches} batches; {len(wrong)} files differ.", *wrong)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
