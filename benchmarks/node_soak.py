"""Send films from four modalities while the node and the PACS are killed, and count the reports.

Every film that the node acknowledged must end as exactly one report and one overlay in the PACS.
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from .hospital import MISSING, Node, Pacs, dcmtk, example_pixels, frontal_film, source_of, wait_for

SENDERS = 4
FILMS_PER_CALL = 5
FILM_HEIGHT = 700
RESENT_SHARE = 0.05  # of calls are repeated though they succeeded, as a technician might


@dataclass(frozen=True)
class Tally:
    films: int
    acknowledgements: int  # above `films`, as some are sent twice
    node_kills: int
    pacs_kills: int
    reports: Counter[int]  # films, by how many reports the PACS holds of them
    overlays: Counter[int]
    left_in_spool: int

    @property
    def passed(self) -> bool:
        return self.reports == self.overlays == {1: self.films} and not self.left_in_spool


def soak(folder: Path, films: int, node_kills: int, pacs_kills: int, seed: int = 0) -> Tally:
    pixels, rng = example_pixels(FILM_HEIGHT), random.Random(seed)
    paths = {}
    for index in range(films):
        film = frontal_film(pixels)
        paths[film.SOPInstanceUID] = folder / f"{index}.dcm"
        film.save_as(paths[film.SOPInstanceUID], enforce_file_format=True)
    calls = list(batched(paths.values(), min(FILMS_PER_CALL, -(-films // SENDERS))))
    calls += rng.sample(calls, max(1, round(RESENT_SHARE * len(calls))))
    rng.shuffle(calls)
    acknowledged: list[Path] = []
    given_up = threading.Event()

    with (
        Pacs(folder / "pacs") as pacs,
        Node(folder / "node", pacs.address, "--threads", 1) as node,
        ThreadPoolExecutor(SENDERS) as senders,
    ):

        def send(files: tuple[Path, ...]) -> None:
            """Like a modality, it sends again only what was not acknowledged."""
            while files and not given_up.is_set():
                said = dcmtk("storescu", node.port, "-v", *files)
                count = (said.stdout + said.stderr).count("Store Response (Success)")
                acknowledged.extend(files[:count])
                files = files[count:]
                # Sending is quicker than measuring, and kills should meet films in transit too.
                while not given_up.wait(0.1) and len(node.spool.films()) > 4 * SENDERS:
                    pass

        sent = senders.map(send, calls)
        victims = rng.sample([node] * node_kills + [pacs] * pacs_kills, node_kills + pacs_kills)
        try:
            for index, victim in enumerate(victims, start=1):
                due = index * films / (len(victims) + 1)
                wait_for(lambda due=due: len(acknowledged) >= due, "acknowledgements")  # type: ignore[misc]
                time.sleep(rng.uniform(0, 0.2))
                victim.kill()
                victim.start()
            wait_for(lambda: len(acknowledged) == sum(map(len, calls)), "the senders", 600)
            wait_for(node.is_idle, "the spool to empty", 600)
        finally:
            given_up.set()
        list(sent)
        made = {
            modality: Counter(map(source_of, pacs.instances(Modality=modality)))
            for modality in ("SR", "OT")
        }
    return Tally(
        films,
        len(acknowledged),
        node_kills,
        pacs_kills,
        Counter(made["SR"][instance] for instance in paths),
        Counter(made["OT"][instance] for instance in paths),
        left_in_spool=sum(path.is_file() for path in node.spool.folder.glob("*/*")),
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.node_soak", description=__doc__)
    parser.add_argument("--films", type=int, default=1000)
    parser.add_argument("--node-kills", type=int, default=10)
    parser.add_argument("--pacs-kills", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    if MISSING:
        parser.error(MISSING)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        tally = soak(Path(folder), **vars(options))
    print(
        f"{tally.films} films from {SENDERS} senders, acknowledged {tally.acknowledgements} times, "
        f"in {time.monotonic() - start:.0f} s; the node was killed {tally.node_kills} times and "
        f"the PACS {tally.pacs_kills}."
    )
    print(f"Films by their number of reports: {dict(tally.reports)}")
    print(f"Films by their number of overlays: {dict(tally.overlays)}")
    print(f"Files left in the spool: {tally.left_in_spool}")
    return int(not tally.passed)


if __name__ == "__main__":
    sys.exit(main())
