"""Against a real scheduler and real worker processes, on loopback."""

import os
import shutil
import socket
from pathlib import Path

import pytest
from calls import correct, put
from conftest import EXAMPLE
from distributed.comm import CommClosedError
from forms import PATIENT, dicom, encoded

from benchmarks.cluster import loopback
from benchmarks.kills import files_under
from runtime.backends import SHIPPED_FP16, SHIPPED_INT8
from runtime.commands import cluster as spreading
from runtime.commands import measure

pytestmark = pytest.mark.usefixtures("in_tmp")
CALL = ("in", "--overlay", "--out", "run", "--csv", "run/all.csv", "--identifiers", "--resume")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with loopback(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster, []


@pytest.fixture
def cluster(running):
    """With two live workers, whose working folder is not the client's."""
    cluster, workers = running
    workers[:] = [worker for worker in workers if worker.poll() is None]
    workers += cluster.add_workers(2 - len(workers), nanny=False)
    return cluster


def test_the_files_are_a_local_runs_despite_a_damaged_film_and_a_killed_worker(
    cluster, running, drawn, vldet, monkeypatch
):
    for n in range(20):
        put(f"in/{n:02}.jpg", encoded(drawn[:, n:], ".jpg"))
    put("in/07.jpg", encoded(drawn, ".jpg")[:9000])
    put("in/deeper/IM1", dicom(drawn, **PATIENT))
    correct(vldet("in/03.jpg", "--out", "run")[0])
    shutil.copytree("run", "before")
    local, files = vldet(*CALL, status=1), files_under(Path("run"))
    shutil.rmtree("run")
    os.rename("before", "run")

    def killing(outcomes, total):
        for n, outcome in enumerate(outcomes):
            if n == 2:
                running[1][0].kill()
                running[1][0].wait()
            yield outcome

    monkeypatch.setattr(measure, "with_progress", killing)
    assert vldet(*CALL, "--cluster", cluster.address, status=1) == local
    assert files_under(Path("run")) == files
    assert len(cluster.client.nthreads()) == 1

    times = {path: path.stat().st_mtime_ns for path in Path("run").glob("*.json")}
    monkeypatch.setattr(measure, "with_progress", lambda outcomes, total: outcomes)
    assert vldet(*CALL, "--cluster", cluster.address, status=1) == local
    assert times == {path: path.stat().st_mtime_ns for path in times}


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs Linux's /proc")
def test_workers_with_other_weights_or_without_the_folder_are_refused(cluster, vldet, monkeypatch):
    # One path that leads each process to its own working folder, as on separate machines.
    own = "/proc/self/cwd"
    shutil.copy(SHIPPED_INT8, "model.onnx")
    shutil.copy(SHIPPED_FP16, cluster.folder / "model.onnx")
    call = (EXAMPLE, "--cluster", cluster.address, "--model", f"{own}/model.onnx")
    assert vldet(*call, status=1) == []
    assert "is refused. It has other weights" in vldet.said

    with monkeypatch.context() as patch:  # as for a worker that joins after the first check
        patch.setattr(spreading.Client, "run", lambda *_, **__: {})
        assert vldet(*call, status=1) == []
        assert "is refused. It has other weights" in vldet.said

    put("in/a.png", EXAMPLE.read_bytes())
    assert vldet(f"{own}/in", "--cluster", cluster.address, status=1) == []
    assert f"It does not see {own}/in" in vldet.said


def test_a_lost_scheduler_and_a_workers_failed_write_are_told_apart(cluster, vldet, monkeypatch):
    def closed(_):
        raise CommClosedError("Stream is closed")

    call = (EXAMPLE, "--cluster", cluster.address)
    put("vldet-out/labelme", b"a file in the folder's place")
    vldet(*call, "--labelme", status=1)
    assert "output cannot be written" in vldet.said
    monkeypatch.setattr(spreading.Future, "result", closed)
    vldet(*call, status=1)
    assert "scheduler was lost" in vldet.said


def test_a_film_that_kills_its_workers_fails_alone(cluster, vldet, monkeypatch):
    def die_on_the_bad_film():
        from runtime.commands import batch

        read = batch.read_film
        batch.read_film = lambda path, **how: os._exit(1) if "bad" in path else read(path, **how)

    for name in ("a.png", "bad.png"):
        shutil.copy(EXAMPLE, name)
    client = cluster.client
    victim = next(iter(client.nthreads()))
    client.run(die_on_the_bad_film, workers=[victim])
    # Dask's default would cost four workers.
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    submit = spreading.Client.submit

    def steer(self, task, key):
        bad = "bad.png" in task.films
        others = [worker for worker in client.nthreads() if worker != victim]
        return submit(self, task, key=key, workers=[victim] if bad else others)

    monkeypatch.setattr(spreading.Client, "submit", steer)
    bad, good = vldet("bad.png", "a.png", "--cluster", cluster.address, status=1)
    assert ("died" in bad["error"], good["status"]) == (True, "ok")


def test_an_absent_scheduler_is_an_error(vldet, monkeypatch):
    monkeypatch.setattr(spreading, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        vldet(EXAMPLE, "--cluster", f"tcp://127.0.0.1:{unused.getsockname()[1]}", status=1)
    assert "No Dask scheduler answers" in vldet.said
