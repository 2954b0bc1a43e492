"""The whole node, between DCMTK's storescu and a real Orthanc."""

import json
import shutil
import signal
import socket
import stat
import subprocess

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.tag import Tag

from benchmarks import hospital
from benchmarks.dicom_files import dicom_bytes
from benchmarks.hospital import Node, Pacs, dcmtk, frontal_film, source_of, wait_for
from benchmarks.node_soak import soak
from runtime import Result
from runtime.commands import main

pytestmark = pytest.mark.skipif(bool(hospital.MISSING), reason=str(hospital.MISSING))

NAME = "Œuvray^Šárka".encode("iso8859-15")
# storescu offers a compressed syntax only when asked to.
OFFERS = {
    uid.ImplicitVRLittleEndian: "-xi",
    uid.DeflatedExplicitVRLittleEndian: "-xd",
    uid.JPEGBaseline8Bit: "-xy",
    uid.JPEGLosslessSV1: "-xs",
    uid.JPEGLSLossless: "-xt",
    uid.JPEG2000Lossless: "-xv",
}


@pytest.fixture(scope="module")
def pixels():
    return hospital.example_pixels()


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with Pacs(tmp_path_factory.mktemp("pacs")) as server:
        yield server


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with Node(tmp_path_factory.mktemp("node"), pacs.address, "--threads", 1) as server:
        yield server


@pytest.fixture
def send(node, tmp_path):
    def store(film, *options):
        (tmp_path / "sent.dcm").write_bytes(film if isinstance(film, bytes) else dicom_bytes(film))
        said = dcmtk("storescu", node.port, *options, tmp_path / "sent.dcm")
        assert said.returncode == 0, said.stderr

    return store


def made_of(film, node, pacs):
    wait_for(node.is_idle, "delivery")
    made = pacs.instances(StudyInstanceUID=film.StudyInstanceUID)
    return sorted(made, key=lambda output: output.SeriesNumber)


def status(node, capsys):
    assert main(["node", "--spool", str(node.spool.folder), "--status", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_film_sent_twice_gives_one_report_and_one_overlay(node, pacs, send, pixels):
    assert dcmtk("echoscu", node.port).returncode == 0
    film = frontal_film(pixels, PatientName="#" * len(NAME), AccessionNumber="SECRET42")
    content = dicom_bytes(film).replace(b"#" * len(NAME), NAME)
    send(content)
    send(content, "-xi")
    report, overlay = made_of(film, node, pacs)
    assert Result.from_report(report).cobb_angle == pytest.approx(32, abs=2)
    assert source_of(report) == source_of(overlay) == film.SOPInstanceUID
    assert overlay.pixel_array.ndim == 3
    assert {output.get_item(Tag("PatientName")).value for output in (report, overlay)} == {NAME}

    log = node.log.read_bytes()
    for secret in ("uvray", film.PatientID, "SECRET42", film.SOPInstanceUID, film.StudyDate):
        assert secret.encode() not in log
    folder = node.spool.folder
    assert not list(folder.rglob("*.dcm"))
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (folder, *folder.iterdir()))


@pytest.mark.parametrize("syntax", OFFERS, ids=lambda syntax: syntax.keyword)
def test_each_encoding_and_class_is_measured(node, pacs, send, pixels, syntax):
    classes = (uid.ComputedRadiographyImageStorage, uid.SecondaryCaptureImageStorage)
    film = frontal_film(pixels, syntax, SOPClassUID=classes[list(OFFERS).index(syntax) % 2])
    send(film, OFFERS[syntax])
    report, _ = made_of(film, node, pacs)
    assert Result.from_report(report).cobb_angle == pytest.approx(32, abs=2)


def test_side_views_and_our_own_outputs_produce_nothing(node, pacs, send, pixels, analyzer):
    film = frontal_film(pixels)
    result, before = analyzer.analyze(film), pacs.count()
    send(frontal_film(pixels, ViewPosition="LL"))
    send(frontal_film(np.zeros_like(pixels), ViewPosition=None))
    send(result.structured_report(film))
    send(result.secondary_capture(film))
    wait_for(node.is_idle, "the spool to empty")
    assert pacs.count() == before and not node.spool.status()["failed"]


def test_a_frontal_film_with_no_spine_gets_a_report_that_says_so(node, pacs, send, pixels):
    send(film := frontal_film(np.zeros_like(pixels)))
    assert Result.from_report(made_of(film, node, pacs)[0]).status == "rejected"


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_an_operator_sees_what_waits_and_what_failed(node, pacs, send, pixels, capsys):
    pacs.kill()
    damaged = frontal_film(pixels, Rows=2 * len(pixels), SOPInstanceUID="../../escape")
    send(damaged)
    send(film := frontal_film(pixels))
    wait_for(lambda: node.spool.status()["pacs_trouble"] and not node.spool.films(), "a failure")
    seen = status(node, capsys)
    assert seen["running"] and seen["pacs_trouble"] == "The PACS cannot be reached."
    assert {entry["part"] for entry in seen["outgoing"]} == {"report", "overlay"}
    (failed,) = seen["failed"]
    assert "pixel data" in failed["reason"] and "escape" not in failed["file"]
    assert dcmread(failed["file"], stop_before_pixels=True).PatientID == damaged.PatientID
    main(["node", "--spool", str(node.spool.folder), "--status"])
    assert failed["reason"] in capsys.readouterr().out

    pacs.start()
    assert len(made_of(film, node, pacs)) == 2
    assert main(["node", "--spool", str(node.spool.folder), "--retry"]) == 0
    wait_for(lambda: node.log.read_text().count("set aside") == 2, "the second try")
    shutil.rmtree(node.spool.failed)


def test_a_spool_serves_one_node(node, pacs, capsys):
    arguments = ["--spool", str(node.spool.folder), "--port", str(hospital.free_port())]
    assert main(["node", *arguments, "--forward", pacs.address]) == 1
    assert "Another node" in capsys.readouterr().err


def test_no_acknowledged_film_is_lost_when_either_end_is_killed(tmp_path):
    tally = soak(tmp_path, films=12, node_kills=1, pacs_kills=1)
    assert tally.passed, tally


def certificate(folder, name):
    """One that signs itself, and so is its own authority."""
    key, signed = folder / f"{name}.key", folder / f"{name}.pem"
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1"
    )
    paths = ["-subj", f"/CN={name}", "-keyout", key, "-out", signed]
    subprocess.run([*command.split(), *paths], check=True, capture_output=True)
    return key, signed


def test_tls_holds_on_both_sides(tmp_path, pixels):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    (key, signed), stranger = certificate(tmp_path, "hospital"), certificate(tmp_path, "stranger")
    settings = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(signed),
        "DicomTlsPrivateKey": str(key),
        "DicomTlsTrustedCertificates": str(signed),
    }
    options = ("--tls", "--forward-tls", "--tls-cert", signed, "--tls-key", key, "--tls-ca", signed)
    film = frontal_film(pixels)
    (path := tmp_path / "film.dcm").write_bytes(dicom_bytes(film))
    with (
        Pacs(tmp_path / "pacs", **settings) as pacs,
        Node(tmp_path / "node", pacs.address, "--threads", 1, *options) as node,
        socket.create_connection((hospital.LOOPBACK, node.port)),  # a silent peer holds up no one
    ):
        assert dcmtk("echoscu", node.port).returncode
        assert dcmtk("echoscu", node.port, "+tls", *stranger, "+cf", signed).returncode
        said = dcmtk("storescu", node.port, "+tls", key, signed, "+cf", signed, path)
        assert said.returncode == 0, said.stderr
        assert len(made_of(film, node, pacs)) == 2

        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(60) == 0
        assert "ERROR" not in node.log.read_text()
