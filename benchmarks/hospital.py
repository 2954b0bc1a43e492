"""A hospital on loopback: DCMTK's storescu as the modality, vldet's node, and Orthanc as the PACS.

On Debian: apt-get install dcmtk orthanc
"""

import io
import json
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from pydicom import Dataset, dcmread, uid

from runtime.geometry import Array
from runtime.node.spool import Spool

from .dicom_files import dicom_dataset

ROOT = Path(__file__).parents[1]
LOOPBACK = "127.0.0.1"
ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
# pynetdicom installs a storescu too, so DCMTK's is found by a program that only DCMTK has.
DCMTK = Path(dcmdump).parent if (dcmdump := shutil.which("dcmdump")) else None
MISSING = None if ORTHANC and DCMTK else "needs Orthanc and DCMTK"
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def example_pixels(height: int | None = None, width: int | None = None) -> Array:
    pixels = cv2.imread(str(ROOT / "examples" / "synthetic.png"), cv2.IMREAD_GRAYSCALE)
    assert pixels is not None
    if height:
        pixels = cv2.resize(pixels, (height * pixels.shape[1] // pixels.shape[0], height))
    if width:
        margin = width - pixels.shape[1]
        pixels = np.pad(pixels, ((0, 0), (margin // 2, margin - margin // 2)), mode="edge")
    return pixels


def frontal_film(pixels: Array, *encoding: Any, **tags: Any) -> Dataset:
    """A new film of a new study, as a modality would send it."""
    usual = {"PatientID": uuid.uuid4().hex, "PatientName": "Test^Film", "ViewPosition": "PA"}
    when = {"StudyDate": "20240506", "StudyTime": "101500", "SeriesNumber": 1, "InstanceNumber": 1}
    return dicom_dataset(pixels, *encoding, **{**usual, **when, **tags})


def source_of(output: Dataset) -> str:
    """The SOP Instance UID of the film that a report or an overlay was made from."""
    if output.SOPClassUID == uid.SecondaryCaptureImageStorage:
        return str(output.SourceImageSequence[0].ReferencedSOPInstanceUID)
    series = output.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    return str(series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)


def free_port() -> int:
    """Below the ports that the system hands out, so it stays free while its server is down."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port := random.SystemRandom().randrange(20_000, 32_000)))
            except OSError:
                continue
        return port


def wait_for[T](condition: Callable[[], T], what: str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:.0f} s in vain for {what}.")
        time.sleep(0.05)
    return found


class Server:
    """A program that listens on loopback, and can be killed and started again."""

    def __init__(self, command: Sequence[Any], log: Path, ready: str):
        self._command, self._ready, self.log = [*map(str, command)], ready, log
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> Self:
        with self.log.open("ab") as log:
            begins = log.tell()
            process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=ROOT)
        self.process = process

        def is_ready() -> bool:
            lines = self.log.read_bytes()[begins:].decode(errors="replace")
            if process.poll() is not None:
                raise RuntimeError(f"{self._command[0]} ended at once:\n{lines}")
            return self._ready in lines

        try:
            wait_for(is_ready, f"{self._command[0]} to start")
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


class Pacs(Server):
    """Orthanc cannot be bound to one address, so it is set to turn other machines away."""

    def __init__(self, folder: Path, **settings: Any):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.http_port = free_port(), free_port()
        self.address = f"PACS@{LOOPBACK}:{self.port}"
        configuration = {
            "StorageDirectory": str(folder / "storage"),
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "DicomAlwaysAllowStore": False,
            "DicomAlwaysAllowEcho": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"node": ["VLDET", LOOPBACK, 104]},
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            **settings,
        }
        (folder / "orthanc.json").write_text(json.dumps(configuration))
        command = [ORTHANC, folder / "orthanc.json"]
        super().__init__(command, folder / "orthanc.log", "Orthanc has started")

    def request(self, path: str, body: bytes | None = None) -> bytes:
        with _HTTP.open(f"http://{LOOPBACK}:{self.http_port}{path}", body, timeout=60) as answer:
            return bytes(answer.read())

    def count(self) -> int:
        return int(json.loads(self.request("/statistics"))["CountInstances"])

    def instances(self, **query: str) -> list[Dataset]:
        """The stored objects whose tags match."""
        search = json.dumps({"Level": "Instance", "Query": query}).encode()
        names = json.loads(self.request("/tools/find", search))
        return [dcmread(io.BytesIO(self.request(f"/instances/{name}/file"))) for name in names]


class Node(Server):
    def __init__(self, folder: Path, forward: str, *options: Any):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.spool = free_port(), Spool(folder / "spool")
        command = [sys.executable, "-m", "runtime", "node", "--spool", self.spool.folder]
        command += ["--port", str(self.port), "--forward", forward, *options]
        super().__init__(command, folder / "node.log", "Listening as")

    def is_idle(self) -> bool:
        return not self.spool.films() and not self.spool.outputs()


def dcmtk(program: str, port: int, *arguments: Any) -> subprocess.CompletedProcess[str]:
    """Call the node with storescu or echoscu. Status 0 means that it acknowledged."""
    assert DCMTK
    command = [DCMTK / program, "-aec", "VLDET", LOOPBACK, port, *arguments]
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=120)
