"""Measure the spool's films in a process apart, which a film may crash without harm."""

import logging
import multiprocessing
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from ..errors import BackendError, InputError
from .outputs import Outcome
from .spool import Spool, attempts, id_of

MOST_ATTEMPTS = 3  # more than one, as a film is seldom to blame when the node is killed
MOST_SECONDS = 120  # for one film
POLL_S = 1.0  # for what `--retry` queues, and for room on a full disk

OpenMeasurer = Callable[[], Callable[[Path], Outcome]]

log = logging.getLogger(__name__)


class Worker:
    """`open_measurer` is pickled, and called in the other process."""

    def __init__(self, spool: Spool, open_measurer: OpenMeasurer):
        self._spool, self._open_measurer = spool, open_measurer
        self._child: tuple[BaseProcess, Connection] | None = None
        self._disk_error: str | None = None

    def start(self) -> Connection:
        """Have the process running, with its model loaded."""
        if self._child and self._child[0].is_alive():
            return self._child[1]
        self.close()
        context = multiprocessing.get_context("spawn")  # neither CUDA nor threads survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._open_measurer), daemon=True)
        process.start()
        theirs.close()
        self._child = process, ours
        try:
            refusal = ours.recv()
        except EOFError:
            refusal = "The measuring process died as it loaded the model."
        if refusal:
            self.close()
            raise BackendError(refusal)
        return ours

    def close(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            connection.close()
            process.kill()
            process.join()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._spool.film_arrived.clear()
            try:
                self.drain(stop)
            except OSError as error:
                if error.strerror != self._disk_error:
                    log.error("Films wait, as the spool cannot be written: %s.", error.strerror)
                self._disk_error = error.strerror
                stop.wait(POLL_S)
            else:
                self._disk_error = None
                self._spool.film_arrived.wait(POLL_S)

    def drain(self, stop: threading.Event) -> None:
        while films := self._spool.films():
            for film in films:
                if stop.is_set():
                    return
                self._attempt(film)

    def _attempt(self, film: Path) -> None:
        begun = attempts(film)
        if begun >= MOST_ATTEMPTS:
            outcome = Outcome(f"The analysis crashed or hung {begun} times.", failed=True)
        else:
            connection = self.start()
            # Counted beforehand, since a film that exhausts memory may take the whole node down.
            film = self._spool.count_attempts(film, begun + 1)
            try:
                connection.send(film)
                if not connection.poll(MOST_SECONDS):
                    raise TimeoutError
                outcome = connection.recv()
            except (EOFError, OSError):
                log.warning("%s: the analysis crashed or hung.", id_of(film))
                self.close()
                return
        try:
            if outcome.failed:
                self._spool.set_aside(film, outcome.note)
                log.error("%s: set aside. %s", id_of(film), outcome.note)
            else:
                self._spool.finish(film, outcome.outputs)
                log.info("%s: %s", id_of(film), outcome.note)
        except OSError:  # the disk's fault, not the film's
            self._spool.count_attempts(film, begun)
            raise


def _serve(connection: Connection, open_measurer: OpenMeasurer) -> None:
    """The other process. It writes no file, and ends when the node does."""
    for request in (signal.SIGINT, signal.SIGTERM):  # the node lets it finish its film
        signal.signal(request, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # they quote headers
    with suppress(EOFError, ConnectionError):
        try:
            measure = open_measurer()
        except (BackendError, InputError) as error:
            connection.send(str(error))
            return
        connection.send(None)
        while True:
            film = connection.recv()
            try:
                outcome = measure(film)
            except InputError as error:
                outcome = Outcome(str(error), failed=True)
            except (BackendError, MemoryError):
                return  # a fresh process may do better, and says why if it cannot start
            except Exception as error:  # its message might quote the header
                outcome = Outcome(f"vldet failed on it ({type(error).__name__}).", failed=True)
            connection.send(outcome)
