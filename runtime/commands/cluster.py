"""Spread a batch over a Dask cluster. Each worker runs `Batch.outcome`, as a local thread does."""

import hashlib
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker

from ..analyzer import Analyzer
from ..backends import SHIPPED_FP16, SHIPPED_INT8
from ..errors import BackendError
from ..version import __version__
from .batch import Batch, Outcome, failure
from .common import tell

CONNECT_SECONDS = 15
MOST_FILMS_IN_A_TASK = 8  # a task costs Dask some milliseconds, which is as much as a small film
TASKS_A_THREAD = 4  # in flight; bounds the client's memory, and keeps each thread fed
RECOUNT_SECONDS = 5  # workers come and go

Films = list[str | Outcome]


@dataclass(frozen=True)
class Setup:
    """What a worker must have in common with the client."""

    model: Path | None
    device: str | None
    model_digest: str
    folders: tuple[str, ...]  # that it must see
    version: str
    run: str = field(default_factory=lambda: uuid.uuid4().hex)  # so that each run checks anew

    @classmethod
    def of_client(cls, model: Path | None, device: str | None, paths: Iterable[str]) -> "Setup":
        model = model and model.absolute()
        # Films that were named one by one are stood for by their folders.
        whole = (Path(path).absolute() for path in paths if os.path.exists(path))
        folders = sorted({str(path if path.is_dir() else path.parent) for path in whole})
        return cls(model, device, _model_digest(model, device), tuple(folders), __version__)


def run_on_cluster(
    address: str, setup: Setup, settings: dict[str, Any], films: Iterable[str | Outcome], total: int
) -> Generator[Outcome]:
    """`Batch(analyzer, **settings).run(films)`, with each worker's own analyzer."""
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(f"No Dask scheduler answers at {address}: {error}.") from error
    with client:
        try:
            yield from _Run(client, setup, settings).outcomes(iter(films), total)
        except ModuleNotFoundError as error:
            raise BackendError(f"The scheduler or a worker lacks a module: {error}.") from error
        except (CancelledError, OSError) as error:
            if getattr(error, "errno", None) and not isinstance(error, ConnectionError):
                raise  # a worker could not write; Dask's own errors carry no number
            raise BackendError("The cluster's scheduler was lost; --resume goes on.") from error


@dataclass(frozen=True)
class _Run:
    client: Client
    setup: Setup
    settings: dict[str, Any]

    def outcomes(self, films: Iterator[str | Outcome], left: int) -> Iterator[Outcome]:
        self.client.run_on_scheduler(_is_installed)  # it unpickles each task
        if not self._threads():
            tell("Waiting for the cluster's first worker.")
            self.client.wait_for_workers(1)
        # Before any film is measured. A worker that joins later is checked by its first task.
        for worker, error in self.client.run(_check, self.setup, on_error="return").items():
            if isinstance(error, BackendError | ImportError):
                raise _refusal(worker, error)

        pending: deque[tuple[Films, Future[Any]]] = deque()
        counted, window = -float("inf"), 0
        while left or pending:
            if time.monotonic() > counted + RECOUNT_SECONDS:
                counted, window = time.monotonic(), TASKS_A_THREAD * max(self._threads(), 1)
            while left and len(pending) < window:
                # Tasks shrink towards the end, so that all threads finish together.
                size = min(max(left // window, 1), MOST_FILMS_IN_A_TASK)
                part = list(islice(films, size))
                pending.append((part, self._submit(part)))
                left -= size
            yield from self._collect(*pending.popleft())

    def _threads(self) -> int:
        return sum(self.client.nthreads().values())

    def _submit(self, films: Films) -> Future[Any]:
        # As one object, or Dask would search each path and option for keys of its own.
        return self.client.submit(
            _Task(self.setup, self.settings, films), key=f"vldet-{uuid.uuid4().hex}"
        )

    def _collect(self, films: Films, future: Future[Any]) -> list[Outcome]:
        try:
            return future.result()
        except KilledWorker:  # Dask has tried it on several workers, and each of them died
            if len(films) > 1:
                return [o for film in films for o in self._collect([film], self._submit([film]))]
            (film,) = films
            if isinstance(film, Outcome):
                return [film]
            message = "Each worker that tried this film died; it may need more memory."
            return [failure(film, message, self.settings["out"])]


@dataclass(frozen=True)
class _Task:
    setup: Setup
    settings: dict[str, Any]
    films: Films

    def __call__(self) -> list[Outcome]:
        setup = self.setup
        try:
            with _opening:
                _check(setup)
                analyzer = _analyzer(setup.model, setup.device, setup.model_digest)
        except BackendError as error:
            raise _refusal(get_worker().address, error) from error
        return list(filter(None, map(Batch(analyzer, **self.settings).outcome, self.films)))


_opening = threading.Lock()  # a worker's threads share one analyzer


def _is_installed() -> None:
    """To be called at all, this has to be imported."""


@lru_cache(maxsize=16)
def _check(setup: Setup) -> None:
    if setup.version != __version__:
        raise BackendError(f"It has vldet {__version__}, and the client has {setup.version}.")
    if _model_digest(setup.model, setup.device) != setup.model_digest:
        raise BackendError("It has other weights than the client.")
    for folder in setup.folders:
        if not os.path.isdir(folder):
            raise BackendError(f"It does not see {folder}.")


@lru_cache(maxsize=1)
def _analyzer(model: Path | None, device: str | None, model_digest: str) -> Analyzer:
    """One thread a film, as Dask gives each of the worker's cores a task."""
    return Analyzer(model, device=device, threads=1)


def _model_digest(model: Path | None, device: str | None) -> str:
    """Of the file, since the client may have no GPU to open it on."""
    path = model or (SHIPPED_INT8 if device in (None, "cpu") else SHIPPED_FP16)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise BackendError(f"The model {path} cannot be read: {error.strerror}.") from error


def _refusal(worker: str, error: Exception) -> BackendError:
    return BackendError(f"The worker at {worker} is refused. {error}")
