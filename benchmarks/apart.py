"""Run a function in a process of its own, which a GPU library may crash or hang."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from runtime.errors import BackendError

LONGEST_EXIT_S = 30


def apart[T](function: Callable[..., T], *arguments: Any, seconds: float | None = None) -> T:
    """The function's value. However it fails, that is a `BackendError` here."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            raise BackendError(f"It was stopped after {seconds:.0f} s.")
        try:
            failure, value = receiver.recv()
        except EOFError:
            failure, value = "Its process ended without an answer.", None
        process.join(LONGEST_EXIT_S)
        status = process.exitcode
    finally:
        process.kill()
        process.join()
        receiver.close()
    # A crash or a hang on the way out would take a host down too.
    if status is None:
        raise BackendError("Its process hung as it exited.")
    if status:
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        raise BackendError(f"Its process crashed with {cause}.")
    if failure:
        raise BackendError(failure)
    return value


def _serve(sender: Connection, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        sender.send((None, function(*arguments)))
    except BackendError as error:
        sender.send((str(error), None))
    except Exception as error:
        traceback.print_exc()
        sender.send((f"{type(error).__name__}: {error}", None))
