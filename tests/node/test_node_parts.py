"""Faults that real peers cannot be made to show: crashes, a full disk, and a PACS's refusals."""

import errno
import os
import shutil
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from measurers import open_actor, open_nothing
from pydicom import uid
from pydicom.tag import Tag
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from benchmarks.dicom_files import dicom_bytes
from benchmarks.hospital import LOOPBACK, free_port, frontal_film
from runtime import BackendError, InputError
from runtime.commands import main
from runtime.node import forwarder, receiver, worker
from runtime.node import spool as spool_module
from runtime.node.forwarder import Forwarder
from runtime.node.network import Caller, Destination
from runtime.node.receiver import Receiver
from runtime.node.spool import Spool, attempts
from runtime.node.worker import Worker
from runtime.read.dicom_pixels import TRANSFER_SYNTAXES

NEVER = threading.Event()
DX, SC = uid.DigitalXRayImageStorageForPresentation, uid.SecondaryCaptureImageStorage
FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def spool(tmp_path):
    with (spool := Spool(tmp_path / "spool")).claimed():
        yield spool


def small_film(**tags):
    return frontal_film(np.zeros((64, 64), np.uint8), **tags)


def reasons(spool):
    return [entry["reason"] for entry in spool.status()["failed"]]


def fail(*_, **__):
    raise FULL


@contextmanager
def calling(spool, contexts=((DX, uid.ExplicitVRLittleEndian),), callers=(), called="VLDET"):
    modality, port = AE("XRAY1"), free_port()
    for context in contexts:
        modality.add_requested_context(*context)
    with Receiver(spool, "VLDET", [*map(Caller.parse, callers)]).listening(LOOPBACK, port):
        association = modality.associate(LOOPBACK, port, ae_title=called)
        yield association
        association.release()


def test_every_syntax_that_we_read_is_taken_and_loss_is_never_asked_for(spool):
    mixed = (SC, [uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEGLSLossless])
    with calling(spool, [*((DX, syntax) for syntax in TRANSFER_SYNTAXES), mixed]) as association:
        taken = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert taken == [*TRANSFER_SYNTAXES, uid.JPEGLSLossless]


@pytest.mark.parametrize(
    ("callers", "called", "admitted"),
    [
        ([], "VLDET", True),
        ([], "OTHER", False),
        (["XRAY2", "XRAY1"], "VLDET", True),
        (["XRAY2"], "VLDET", False),
        (["XRAY1@127.0.0.0/8"], "VLDET", True),
        (["XRAY1@127.0.0.2", "XRAY2@127.0.0.1", "XRAY1@::1"], "VLDET", False),
    ],
)
def test_only_listed_callers_are_admitted(spool, callers, called, admitted):
    with calling(spool, [(Verification,)], callers, called) as association:
        assert association.is_established == admitted


@pytest.mark.parametrize("fault", ["little room", "a failed write"])
def test_a_full_disk_answers_out_of_resources(spool, monkeypatch, fault):
    with calling(spool) as association:
        with monkeypatch.context() as patch:
            if fault == "little room":
                patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
            else:
                patch.setattr(os, "fsync", fail)
            assert association.send_c_store(small_film()).Status == 0xA700
        assert not list(spool.waiting.iterdir())
        assert association.send_c_store(small_film()).Status == 0
        assert len(spool.films()) == 1


def test_the_size_limit_counts_each_film_alone(spool, monkeypatch):
    monkeypatch.setattr(receiver, "MOST_BYTES", 10_000)
    with calling(spool) as association:
        assert [association.send_c_store(small_film()).Status for _ in range(4)] == [0] * 4
        huge = frontal_film(np.zeros((3000, 1000), np.uint8))
        assert "Status" not in association.send_c_store(huge)
    assert len(spool.films()) == 4


def test_films_that_crash_or_hang_it_are_set_aside_and_the_rest_go_on(spool, monkeypatch):
    monkeypatch.setattr(worker, "MOST_ATTEMPTS", 2)
    for content in (b"crash", b"unreadable", b"sound", b"bug"):
        spool.accept(content)
    with closing(Worker(spool, open_actor)) as measuring:
        measuring.drain(NEVER)
        assert reasons(spool) == [
            "The analysis crashed or hung 2 times.",
            "It is no film.",
            "vldet failed on it (KeyError).",
        ]
        assert [file.read_bytes() for file in spool.outputs()] == [b"report"]

        # A full disk is not held against the film.
        spool.accept(b"sound")
        with monkeypatch.context() as patch:
            patch.setattr(spool_module, "write_atomically", fail)
            with pytest.raises(OSError):
                measuring.drain(NEVER)
        (film,) = spool.films()
        assert attempts(film) == 0

        # An attempt that a killed node had begun counts.
        monkeypatch.setattr(worker, "MOST_SECONDS", 0.1)
        spool.count_attempts(film, 1).write_bytes(b"hang")
        measuring.drain(NEVER)
    assert len(reasons(spool)) == 4 and spool.retry() == 4
    assert [attempts(film) for film in spool.films()] == [0] * 4 and not list(
        spool.failed.iterdir()
    )


def test_a_model_that_cannot_load_stops_the_node_and_blames_no_film(spool):
    spool.accept(b"sound")
    with pytest.raises(BackendError, match="no GPU"):
        Worker(spool, open_nothing).run(NEVER)
    assert [attempts(film) for film in spool.films()] == [0]


@contextmanager
def archive(spool, answer, syntax=uid.ExplicitVRLittleEndian):
    """A forwarder to a peer that takes only captures, with the status `answer(event)`."""
    peer, port = AE("PACS"), free_port()
    peer.add_supported_context(SC, syntax)
    peer.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, answer)])
    try:
        yield Forwarder(spool, "VLDET", Destination("PACS", LOOPBACK, port))
    finally:
        peer.shutdown()


def queue(spool, **outputs):
    spool.accept(b"film")
    spool.finish(spool.films()[0], outputs)


@pytest.mark.parametrize(
    ("status", "available", "kept"),
    [(0, True, 0), (0xB000, True, 0), (0x0111, True, 0), (0xA700, False, 1), (0xC000, True, 1)],
)
def test_an_output_stays_until_the_pacs_has_it(spool, status, available, kept):
    queue(spool, overlay=dicom_bytes(small_film(SOPClassUID=SC)))
    with archive(spool, lambda _: status) as sender:
        assert sender.deliver(NEVER) == available
    assert len(spool.outputs()) == kept and not reasons(spool)
    assert (f"{status:04X}" in str(spool.status()["pacs_trouble"])) == bool(kept)


def test_what_is_always_refused_is_set_aside_and_blocks_nothing(spool, monkeypatch):
    monkeypatch.setattr(forwarder, "REFUSAL_PAUSE_S", 0)
    report = dicom_bytes(small_film(SOPClassUID=uid.ComprehensiveSRStorage))
    queue(spool, report=report, overlay=b"damaged")
    queue(spool, overlay=dicom_bytes(small_film(SOPClassUID=SC)))
    with archive(spool, lambda _: 0) as sender:
        assert sender.deliver(NEVER)
    assert not spool.outputs()
    damaged, refused = reasons(spool)
    assert "damaged" in damaged and "does not take Comprehensive SR" in refused
    assert spool.retry() == 2 and len(spool.outputs()) == 2


def test_a_name_survives_a_change_of_syntax(spool):
    name, got = "Müller".encode("latin-1"), []
    film = small_film(SOPClassUID=SC, SpecificCharacterSet="ISO_IR 192", PatientName="######")
    queue(spool, overlay=dicom_bytes(film).replace(b"######", name))

    def keep(event):
        got.append(event.dataset.get_item(Tag("PatientName")).value)
        return 0

    with archive(spool, keep, uid.ImplicitVRLittleEndian) as sender:
        sender.deliver(NEVER)
    assert got == [name]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match="other files"), Spool(tmp_path).claimed():
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    assert main(["node", "--spool", str(tmp_path), "--status"]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--host 0.0.0.0", "--allow"),
        ("--forward 127.0.0.1:104", "AET@HOST:PORT"),
        ("--forward PACS@127.0.0.1:70000", "1 to 65535"),
        ("--aet A_TITLE_THAT_IS_TOO_LONG", "16 ASCII"),
        ("--allow XRAY1@nowhere", "network"),
        ("--tls", "--tls-cert"),
        ("--tls-cert node.pem", "--forward-tls"),
    ],
)
def test_unsafe_or_malformed_options_are_refused(tmp_path, capsys, options, message):
    usual = ["--spool", str(tmp_path), "--port", "1", "--forward", "PACS@127.0.0.1:1"]
    with pytest.raises(SystemExit):
        main(["node", *usual, *options.split()])
    assert message in capsys.readouterr().err.splitlines()[-1]
