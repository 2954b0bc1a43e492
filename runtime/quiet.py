"""Keep the file libraries silent while they work for us.

Their warnings, logs and exceptions quote header values, a patient's name among them. Only what
comes out of those libraries is touched: a fault in our own code stays loud, and so does the host
program's own use of the same libraries, on any thread.
"""

import logging
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from .errors import InputError

_LIBRARIES = {"pydicom", "pynetdicom", "tifffile", "imagecodecs", "simplejpeg", "PIL", "openpyxl"}
_LOGGERS = ("pydicom", "tifffile", "imagecodecs")
# How OpenCV and the codecs written in C word a failed allocation.
_NO_MEMORY = re.compile(r"(insufficient|out of|not enough) memory|bad_alloc", re.IGNORECASE)
_lock = threading.Lock()
_quiet_threads: list[int] = []


def _is_audible(_: object = None) -> bool:
    return threading.get_ident() not in _quiet_threads


def _within_a_library(frames: Iterable[tuple[FrameType, int]]) -> bool:
    # Cython's frames have no globals, and carry the module in the function's name.
    modules = (frame.f_globals.get("__name__", frame.f_code.co_name) for frame, _ in frames)
    return any(module.partition(".")[0] in _LIBRARIES for module in modules)


class _MatchesLibraryNoise(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        if _is_audible() or issubclass(subclass, DeprecationWarning):  # that is about our call
            return False
        return _within_a_library(traceback.walk_stack(sys._getframe()))


class _QuietWarning(Warning, metaclass=_MatchesLibraryNoise):
    """As a filter's category, it ignores by thread, which `catch_warnings` cannot."""


@contextmanager
def quietly(failure: str) -> Iterator[None]:
    """Silence the libraries on this thread, and turn their exceptions into `InputError(failure)`.

    Running out of memory is not the file's fault, and raises MemoryError.
    """
    with _lock:
        if not _quiet_threads:
            warnings.simplefilter("ignore", _QuietWarning)
            for name in _LOGGERS:
                logging.getLogger(name).addFilter(_is_audible)
        _quiet_threads.append(threading.get_ident())
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # damaged files raise every kind
        if _NO_MEMORY.search(str(error)):
            raise MemoryError from None
        if not _within_a_library(traceback.walk_tb(error.__traceback__)):
            raise
        raise InputError(f"{failure} ({type(error).__name__}).") from None
    finally:
        with _lock:
            _quiet_threads.remove(threading.get_ident())
            if not _quiet_threads:
                kept = [entry for entry in warnings.filters if entry[2] is not _QuietWarning]
                warnings.filters[:] = kept  # type: ignore[index]
                for name in _LOGGERS:
                    logging.getLogger(name).removeFilter(_is_audible)
