"""Living in another program's process: its share of the CPU, its forks and its exit."""

import atexit
import ctypes
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

MOST_DEFAULT_THREADS = 8
LONGEST_WAIT_AT_EXIT_S = 10


def default_threads() -> int:
    return min(usable_cores(), MOST_DEFAULT_THREADS)


def usable_cores(root: Path = Path("/")) -> int:
    """Threads beyond a container's quota only use it up sooner, and are then all stopped."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _cpu_quotas(root))])


def _cpu_quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's control groups and of those above them."""
    membership, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top, names = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        path = PurePosixPath(group.lstrip("/"))
        # A container may be told its group's path on the host, and have that group at the top.
        for folder in (path, *path.parents):
            with suppress(OSError, ValueError):  # no such group here, or the quota is "max"
                quota, period = " ".join((top / folder / n).read_text() for n in names).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)


class _Work:
    """Which threads are inside native code on our behalf.

    Python stops daemon threads wherever they are when it exits, and ONNX Runtime and OpenCV then
    abort the process.
    """

    def __init__(self) -> None:
        self.threads: set[int] = set()
        self.changed = threading.Condition()
        self.exiting = False

    def wait_at_exit(self) -> None:
        with self.changed:
            self.exiting = True
            self.changed.wait_for(lambda: not self.threads, LONGEST_WAIT_AT_EXIT_S)


_work = _Work()
_inherited: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


@contextmanager
def at_work() -> Iterator[None]:
    """The interpreter's exit waits for this block, and no daemon thread begins one after that."""
    thread = threading.get_ident()
    if thread in _work.threads:
        yield
        return
    with _work.changed:
        if _work.exiting and threading.current_thread().daemon:
            raise SystemExit  # which ends a thread quietly
        _work.threads.add(thread)
    try:
        yield
    finally:
        with _work.changed:
            _work.threads.discard(thread)
            _work.changed.notify_all()


def after_fork[T](owner: T, action: Callable[[T], None]) -> None:
    """Call `action(owner)` in each child that is forked while `owner` lives."""
    _inherited[owner] = action


def abandon(inherited: object) -> None:
    """Never destroy this, even at exit: it would wait for threads that a fork left behind."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _start_child() -> None:
    _work.changed = threading.Condition()
    _work.threads &= {threading.get_ident()}
    for owner, action in list(_inherited.items()):
        action(owner)


atexit.register(_work.wait_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_child)
