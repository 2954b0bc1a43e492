"""Take films from modalities into the spool."""

import logging
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from ..errors import InputError
from ..read.dicom_pixels import TRANSFER_SYNTAXES
from .network import PACKET_BYTES, Caller, application, tune_socket
from .spool import Spool

FILM_CLASSES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
# A PACS that routes whole studies here sends our reports back, and would retry if refused.
REPORT_CLASS = uid.ComprehensiveSRStorage
# Of several that a sender offers, the first is taken, so none is asked to compress with loss.
PREFERRED_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    *uid.UncompressedTransferSyntaxes,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.RLELossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)
MOST_BYTES = 2**30  # of one object, which is held in memory as it arrives
MOST_ASSOCIATIONS = 32
SUCCESS, OUT_OF_RESOURCES = 0x0000, 0xA700
UNKNOWN_CALLER, UNKNOWN_CALLED = 3, 7  # an A-ASSOCIATE-RJ's reasons

log = logging.getLogger(__name__)


class Receiver:
    """With no `callers`, it admits whoever can reach it."""

    def __init__(self, spool: Spool, title: str, callers: Sequence[Caller] = ()):
        self._spool, self._title, self._callers = spool, title, callers
        self._pending_bytes: WeakKeyDictionary[Association, int] = WeakKeyDictionary()

    @contextmanager
    def listening(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> Iterator[None]:
        entity = application(self._title)
        entity.maximum_associations = MOST_ASSOCIATIONS
        entity.maximum_pdu_size = PACKET_BYTES
        entity.add_supported_context(Verification)
        syntaxes = dict.fromkeys((*PREFERRED_SYNTAXES, *TRANSFER_SYNTAXES))
        for kind in (*FILM_CLASSES, REPORT_CLASS):
            entity.add_supported_context(kind, [*syntaxes])
        handlers: Any = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_DATA_RECV, self._limit_size),
            (evt.EVT_C_STORE, self._store),
        ]
        try:
            server: Any = entity.start_server(
                (host, port), block=False, ssl_context=tls, evt_handlers=handlers
            )
        except OSError as error:
            raise InputError(f"Port {port} of {host} cannot be opened: {error.strerror}.") from None
        try:
            log.info("Listening as %s on %s, port %d.", self._title, host, port)
            yield
        finally:
            server.shutdown()
            for association in entity.active_associations:
                if connection := association.dul.socket:
                    connection.close()  # unlike an abort, it is valid before a peer has spoken

    def _admit(self, event: Event) -> None:
        request: Any = event.assoc.requestor.primitive
        title, address = request.calling_ae_title, event.assoc.requestor.address
        if self._callers and not any(caller.matches(title, address) for caller in self._callers):
            code, why = UNKNOWN_CALLER, "it is not listed with --allow"
        elif request.called_ae_title != self._title:
            code, why = UNKNOWN_CALLED, f"it called {request.called_ae_title!a}, not {self._title}"
        else:
            return
        log.warning("Refused %a at %s: %s.", title, address, why)
        event.assoc.acse.send_reject(1, 1, code)  # permanent, and by the service's user
        event.assoc.kill()

    def _limit_size(self, event: Event) -> None:
        pending = self._pending_bytes.get(event.assoc, 0) + len(event.data)  # type: ignore[attr-defined]
        self._pending_bytes[event.assoc] = pending
        if pending > MOST_BYTES and not event.assoc.is_aborted:
            log.warning("Cut off %s: its object is over %d MiB.", _peer(event), MOST_BYTES >> 20)
            event.assoc.abort()

    def _store(self, event: Event) -> int:
        self._pending_bytes[event.assoc] = 0
        if event.context.abstract_syntax == REPORT_CLASS:
            log.info("Passed over a report from %s.", _peer(event))
            return SUCCESS
        try:
            film_id = self._spool.accept(event.encoded_dataset())
        except OSError as error:
            log.error("Refused a film from %s: %s.", _peer(event), error.strerror)
            return OUT_OF_RESOURCES
        log.info("%s: received from %s.", film_id, _peer(event))
        return SUCCESS


def _peer(event: Event) -> str:
    return f"{event.assoc.requestor.ae_title!a} at {event.assoc.requestor.address}"
