"""A Dask cluster on loopback against a local run on the same cores, and the client's memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import cv2
from distributed import Client

from runtime.backends import default_threads
from runtime.commands.batch import find_films

EXAMPLE = Path(__file__).parents[1] / "examples" / "synthetic.png"
DASK = (sys.executable, "-m", "dask")
PRIVATE = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Loopback:
    """A scheduler and workers from Dask's own commands, each in a process of its own."""

    folder: Path
    stack: ExitStack
    client: Client

    @property
    def address(self) -> str:
        return self.client.scheduler_info()["address"]

    def add_workers(self, count: int, nanny: bool = True) -> list[subprocess.Popen[bytes]]:
        """Without Dask's usual nanny, each process is a worker that stays dead once killed."""
        expected = len(self.client.nthreads()) + count
        options = ("--nthreads", "1", "--nanny" if nanny else "--no-nanny")
        command = (*DASK, "worker", self.address, *PRIVATE, *options, "--local-directory", ".")
        workers = [_start(self.stack, command, self.folder) for _ in range(count)]
        self.client.wait_for_workers(expected, timeout=120)
        return workers


@contextmanager
def loopback(folder: Path) -> Iterator[Loopback]:
    contact = str(folder / "scheduler.json")
    with ExitStack() as stack:
        command = (*DASK, "scheduler", *PRIVATE, "--port", "0", "--scheduler-file", contact)
        _start(stack, command, folder)
        with Client(scheduler_file=contact, timeout=120, set_as_default=False) as client:
            yield Loopback(folder, stack, client)


def _start(stack: ExitStack, command: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
    stack.callback(process.terminate)  # a nanny then stops its worker
    return process


def linked(films: Sequence[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for n, film in enumerate(islice(cycle(films), count)):
        (folder / f"{n:05}{film.suffix}").symlink_to(film.absolute())
    return folder


def run_vldet(*arguments: object) -> tuple[float, float]:
    """Seconds, and the process's peak resident megabytes. Needs Linux."""
    # The kernel's own count for a child starts at its parent's size, so the child reports.
    program = (
        "import sys; from runtime.commands import main; status = main(); "
        "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(status)"
    )
    command = [sys.executable, "-c", program, *map(str, arguments), "--json"]
    started = time.perf_counter()
    run = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return time.perf_counter() - started, int(run.stderr.split(b"VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=Path, metavar="DIR", help="whole films, for throughput")
    parser.add_argument("--count", type=int, default=600, help="films for throughput")
    parser.add_argument("--memory", type=int, nargs="*", default=(1000, 10_000), metavar="N")
    options = parser.parse_args()
    cores = default_threads()

    with tempfile.TemporaryDirectory() as name, loopback(folder := Path(name)) as cluster:
        cluster.add_workers(cores)
        spread = ("--cluster", cluster.address)
        run_vldet(linked([EXAMPLE], 8 * cores, folder / "warm"), *spread)
        if options.films:
            films = [Path(f) for f in find_films([os.fspath(options.films)]) if isinstance(f, str)]
            many = linked(films, options.count, folder / "whole")
            local, remote = (options.count / run_vldet(many, *how)[0] for how in ((), spread))
            print(
                f"{options.count} films on {cores} cores, start-up included: {local:.1f} a second "
                f"locally, {remote:.1f} on the cluster ({remote / local:.0%})."
            )
        pixels = cv2.imread(str(EXAMPLE), cv2.IMREAD_GRAYSCALE)
        assert pixels is not None
        cv2.imwrite(str(small := folder / "small.jpg"), pixels)
        for count in options.memory:
            many = linked([small], count, folder / f"small{count}")
            peak = run_vldet(many, *spread, "--csv", folder / f"{count}.csv")[1]
            print(f"{count} films with --csv: the client peaks at {peak:.1f} MB.")


if __name__ == "__main__":
    main()
