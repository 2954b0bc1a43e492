"""Run the node's loops until it is told to stop."""

import logging
import signal
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from pynetdicom import _config

log = logging.getLogger(__name__)


def start_log() -> None:
    """The node's own lines go to standard error. The libraries' quote headers, so go nowhere."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    ours = logging.getLogger(__package__)
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    logging.captureWarnings(True)  # into a logger that has no outlet
    threading.excepthook = lambda fault: log.error("A connection failed (%s).", fault.exc_type)
    _config.LOG_HANDLER_LEVEL = "none"


def run_until_signalled(*loops: Callable[[threading.Event], None]) -> None:
    """Each loop runs until its event is set. If one fails, all stop, and its error is raised."""
    stop = threading.Event()
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: stop.set())
    with ThreadPoolExecutor(len(loops)) as threads:
        running = [threads.submit(loop, stop) for loop in loops]
        wait(running, return_when=FIRST_COMPLETED)
        if not stop.is_set():  # or the handler could interrupt `set`, and wait for its lock
            stop.set()
    for loop in running:
        loop.result()
    log.info("Stopped.")
