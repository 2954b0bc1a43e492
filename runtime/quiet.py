"""Keep the file libraries silent while they work for us.

Their warnings, logs and exceptions quote header values, a patient's name among them. The host
program's own use of the same libraries, on any thread, is left alone.
"""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import InputError

_LOGGERS = ("pydicom", "tifffile", "imagecodecs", "highdicom.base")
_lock = threading.Lock()
_quiet_threads: list[int] = []


def _is_audible(_: object = None) -> bool:
    return threading.get_ident() not in _quiet_threads


class _MatchesOnQuietThreads(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return not _is_audible()


class _QuietWarning(Warning, metaclass=_MatchesOnQuietThreads):
    """As a filter's category, it ignores by thread, which `catch_warnings` cannot."""


@contextmanager
def quietly(failure: str) -> Iterator[None]:
    """Silence this thread, and turn a library's exception into `InputError(failure)`."""
    with _lock:
        if not _quiet_threads:
            warnings.simplefilter("ignore", _QuietWarning)
            for name in _LOGGERS:
                logging.getLogger(name).addFilter(_is_audible)
        _quiet_threads.append(threading.get_ident())
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:  # damaged files raise every kind
        raise InputError(f"{failure} ({type(error).__name__}).") from None
    finally:
        with _lock:
            _quiet_threads.remove(threading.get_ident())
            if not _quiet_threads:
                kept = [entry for entry in warnings.filters if entry[2] is not _QuietWarning]
                warnings.filters[:] = kept  # type: ignore[index]
                for name in _LOGGERS:
                    logging.getLogger(name).removeFilter(_is_audible)
