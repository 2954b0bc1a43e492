"""What the worker's process runs in place of the model. Each new process imports this."""

import os
import time

from runtime import BackendError, InputError
from runtime.node.outputs import Outcome


def act_as_told(film):
    match film.read_bytes():
        case b"crash":
            os._exit(9)
        case b"hang":
            time.sleep(600)
        case b"unreadable":
            raise InputError("It is no film.")
        case b"bug":
            raise KeyError("Doe^Jane")
    return Outcome("measured.", {"report": b"report"})


def open_actor():
    return act_as_told


def open_nothing():
    raise BackendError("There is no GPU.")
