"""Deliver the spool's reports and overlays to the PACS."""

import logging
import ssl
import threading
import time
from pathlib import Path
from typing import Any

from pydicom import dcmread, uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from ..errors import InputError
from ..quiet import quietly
from ..write.dicom.study import patient_and_study
from .network import Destination, application, tune_socket
from .spool import Spool, id_of, part_of

OUTPUT_CLASSES = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage)
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
DUPLICATE = 0x0111  # it has the object already, from before a crash or from a film sent twice
OUT_OF_RESOURCES = range(0xA700, 0xA800)
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 5.0  # while the PACS is down
REFUSAL_PAUSE_S = 10.0  # before an object that was refused is offered again
MOST_REFUSALS = 60  # ten minutes of them, since a PACS that is starting up may refuse too

log = logging.getLogger(__name__)


class _Unavailable(Exception):
    """The PACS takes nothing just now."""


class Forwarder:
    def __init__(
        self, spool: Spool, title: str, pacs: Destination, tls: ssl.SSLContext | None = None
    ):
        self._spool, self._pacs = spool, pacs
        self._tls: Any = tls and (tls, pacs.host)
        self._entity = application(title)
        for kind in OUTPUT_CLASSES:
            self._entity.add_requested_context(kind, SYNTAXES)
        self._refusals: dict[Path, tuple[int, float]] = {}  # how many, and when to offer it again
        self._stuck: Path | None = None
        self._trouble: str | None = None
        spool.note_pacs(None)

    def run(self, stop: threading.Event) -> None:
        pause = SHORTEST_PAUSE_S
        while not stop.is_set():
            self._spool.output_ready.clear()
            if self.deliver(stop):
                pause = SHORTEST_PAUSE_S
                self._spool.output_ready.wait(pause)
            else:
                stop.wait(pause)
                pause = min(2 * pause, LONGEST_PAUSE_S)

    def deliver(self, stop: threading.Event) -> bool:
        """Offer all that is due. False means that the PACS is unavailable."""
        if not self._due():
            return True
        try:
            association = self._associate()
            try:
                while due := self._due():
                    for file in due:
                        if stop.is_set():
                            return True
                        self._offer(association, file)
            finally:
                association.release()
        except _Unavailable as error:
            self._note(f"The PACS {error}.")
            return False
        except OSError as error:
            self._note(f"Delivery failed: {error.strerror}.")
            return False
        return True

    def _due(self) -> list[Path]:
        """The object that met the last failure goes last, lest it be the cause and block all."""
        now, outputs = time.monotonic(), self._spool.outputs()
        due = [file for file in outputs if self._refusals.get(file, (0, now))[1] <= now]
        return sorted(due, key=lambda file: (file == self._stuck, part_of(file) != "report"))

    def _associate(self) -> Association:
        connected = threading.Event()
        handlers: Any = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_CONN_OPEN, lambda _: connected.set()),
        ]
        pacs = self._pacs
        association = self._entity.associate(
            pacs.host, pacs.port, ae_title=pacs.title, tls_args=self._tls, evt_handlers=handlers
        )
        if association.is_established:
            return association
        if association.is_rejected:
            answer: Any = association.acceptor.primitive
            raise _Unavailable(f"rejected the association: {answer.reason_str}")
        if association.rejected_contexts:
            raise _Unavailable("takes neither structured reports nor secondary captures")
        if connected.is_set():
            raise _Unavailable("gave no DICOM answer")
        raise _Unavailable("cannot be reached" + (", or its TLS is not trusted" * bool(self._tls)))

    def _offer(self, association: Association, file: Path) -> None:
        try:
            refusal = self._send(association, file)
        except _Unavailable:
            self._stuck = file
            raise
        count = self._refusals.pop(file, (0, 0.0))[0] + 1
        if refusal is None:
            file.unlink(missing_ok=True)
            log.info("%s: delivered the %s.", id_of(file), part_of(file))
            if not self._refusals:
                self._note(None)
        elif count < MOST_REFUSALS:
            self._refusals[file] = count, time.monotonic() + REFUSAL_PAUSE_S
            self._note(refusal)
        else:
            self._spool.set_aside(file, refusal)
            log.error("%s: set the %s aside. %s", id_of(file), part_of(file), refusal)

    def _send(self, association: Association, file: Path) -> str | None:
        """Why the object was refused, if it was."""
        try:
            with quietly(f"The spooled {part_of(file)} is damaged"):
                dataset = dcmread(file)
                kind = dataset.SOPClassUID
                dataset.update(patient_and_study(dataset))  # or a change of syntax would recode it
        except InputError as error:
            return str(error)
        if all(context.abstract_syntax != kind for context in association.accepted_contexts):
            return f"The PACS does not take {kind.name}."
        try:
            status = association.send_c_store(dataset).get("Status")
        except RuntimeError:  # the association had ended
            status = None
        if status is None:
            raise _Unavailable("broke off the connection")
        if status in OUT_OF_RESOURCES:
            raise _Unavailable(f"is out of resources (status {status:04X})")
        if status == DUPLICATE or code_to_category(status) in ("Success", "Warning"):
            return None
        # The PACS's own comment is left out, as it may name the patient.
        return f"The PACS refused the {part_of(file)} (status {status:04X})."

    def _note(self, trouble: str | None) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._spool.note_pacs(trouble)
            if trouble:
                log.warning("%s The node keeps trying.", trouble)
