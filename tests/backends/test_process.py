"""Inside a host's process: forks, the exit, and a container's share of the CPU."""

import os

import pytest
from conftest import EXAMPLE, run_python

from runtime.backends.process import usable_cores

OPEN = f"""
import os, signal, sys, threading
import cv2
from runtime import Analyzer
signal.alarm(100)  # a hang fails the test, and leaves nothing behind
cv2.setNumThreads(2)
film = cv2.imread({str(EXAMPLE)!r}, 0)
analyzer = Analyzer(threads=2)
expected = analyzer.analyze(film)
measured = threading.Event()

def measure_for_ever():
    while True:
        assert analyzer.analyze(film) == expected
        measured.set()

workers = [threading.Thread(target=measure_for_ever, daemon=True) for _ in range(2)]
"""


def run_host(program):
    run = run_python("-W", "ignore:This process:DeprecationWarning", "-c", OPEN + program)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_measures_closes_and_exits():
    program = """
workers[0].start()
for steps in ("", "close", "measure", "measure close"):
    measured.clear()
    measured.wait()
    if not (child := os.fork()):
        signal.alarm(30)
        assert "measure" not in steps or analyzer.analyze(film) == expected
        if "close" in steps:
            analyzer.close()
        sys.exit(7)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_host(program).split() == ["7"] * 4


def test_the_host_exits_cleanly_while_daemon_threads_measure():
    run_host("[worker.start() for worker in workers]; measured.wait()")


def test_a_hosts_exit_handler_can_join_its_threads_and_still_measure():
    first = "import atexit; atexit.register(lambda: last_words())\n"
    program = """
def last_words():
    workers[0].join()
    print(analyzer.analyze(film) == expected)

workers[0].start()
measured.wait()
"""
    run = run_python("-c", first + OPEN + program)
    assert (run.returncode, run.stdout, run.stderr) == (0, "True\n", "")


V1 = "4:memory:/x\n1:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b:c\n", {"a/cpu.max": "250000 100000\n", "a/b:c/cpu.max": "800000 100000\n"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(membership, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
