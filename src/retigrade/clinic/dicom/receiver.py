"""Take photos from cameras: C-ECHO and C-STORE."""

import socket
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from socketserver import BaseServer
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from retigrade.clinic import limits
from retigrade.clinic.dicom.connections import Connections, Door, Handler
from retigrade.clinic.dicom.peers import OWN_AE_TITLE, host_and_port
from retigrade.clinic.store import Store
from retigrade.errors import RetigradeError
from retigrade.progress import log

#: What fundus cameras send photos as. Wide-field ones are taken so that the page can say why they are not graded.
PHOTO_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
#: Only those that can be decoded, so that a camera falls back on one of them.
TRANSFER_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless),
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1),
    *(uid.JPEG2000Lossless, uid.JPEG2000),
)

# PS3.4, table B.2-1.
_SUCCESS, _OUT_OF_RESOURCES = 0x0000, 0xA700
# PS3.8, table 9-21: rejected for good, by the service user, as the calling AE title is not recognised.
_UNKNOWN_CALLER = (1, 1, 3)
_LARGEST_PDU = 1 << 20
# A camera seldom tries again by itself, so it is held while grading catches up; most give up after 30 s.
_SECONDS_TO_WAIT_FOR_ROOM = 20


@contextmanager
def receiving(store: Store, door: Door) -> Iterator[int]:
    """Put cameras' photos in the store until the block ends, and yield the port.

    Raises RetigradeError if the port cannot be opened.
    """
    entity = AE(OWN_AE_TITLE)
    entity.maximum_associations = limits.MAX_REQUESTS
    entity.maximum_pdu_size = _LARGEST_PDU
    entity.network_timeout = limits.SECONDS_OF_SILENCE
    connections = Connections()
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, connections.meter),
        (evt.EVT_REQUESTED, _negotiate, [door]),
        (evt.EVT_C_STORE, _store_photo, [store, connections]),
    ]
    try:
        server = entity.make_server(
            (door.host, door.port),
            contexts=[build_context(Verification)],
            evt_handlers=handlers,
            server_class=_Server,
            request_handler=partial(Handler, door),
        )
    except OSError as error:
        raise RetigradeError(
            f"cannot listen for DICOM on {host_and_port(door.host, door.port)}: {error.strerror}"
        ) from None
    for event in (evt.EVT_DIMSE_RECV, evt.EVT_DIMSE_SENT, evt.EVT_PDU_RECV, evt.EVT_PDU_SENT):
        for describing, _ in list(server.get_handlers(event)):  # type: ignore[misc]
            server.unbind(event, describing)  # it words every message for a log that nobody reads
    threading.Thread(target=server.serve_forever, args=[0.25], name="DICOM receiver", daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        BaseServer.shutdown(server)  # pynetdicom's own is only for a server from `start_server`
        server.server_close()
        connections.close()


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


def _negotiate(event: evt.Event, door: Door) -> None:
    camera = event.assoc.requestor
    title = camera.primitive.calling_ae_title  # type: ignore[union-attr]
    if not door.admits(camera.address, title):
        log.warning("DICOM: refused %s@%s, which no --dicom-allow lists", title, camera.address)
        event.assoc.acse.send_reject(*_UNKNOWN_CALLER)
        event.assoc.kill()  # waits until the refusal has been sent
        return
    # The camera's own order of preference: ours could ask it to convert a photo, which not all can.
    offered: dict[str, list[str]] = {}
    for context in camera.requested_contexts:
        if context.abstract_syntax in (Verification, *PHOTO_CLASSES):
            readable = [syntax for syntax in context.transfer_syntax if syntax in TRANSFER_SYNTAXES]
            offered.setdefault(str(context.abstract_syntax), []).extend(readable)
    if not any(offered.values()):
        log.warning("DICOM: %s offered no kind of photo that can be read; set it to send uncompressed", title)
    event.assoc.acceptor.supported_contexts = [
        build_context(kind, syntaxes or [uid.ImplicitVRLittleEndian]) for kind, syntaxes in offered.items()
    ]


def _store_photo(event: evt.Event, store: Store, connections: Connections) -> int | Dataset:
    title = event.assoc.requestor.ae_title
    name = f"{event.request.AffectedSOPInstanceUID}.dcm"  # type: ignore[union-attr]
    try:
        _accept_when_there_is_room(store, event.encoded_dataset(), name, f"DICOM {title}")
    except (RetigradeError, OSError, sqlite3.Error) as error:
        log.warning("DICOM: refused a photo from %s: %s", title, error)
        refusal = Dataset()
        refusal.Status = _OUT_OF_RESOURCES
        refusal.ErrorComment = _why_refused(error)
        return refusal
    finally:
        connections.settle(event.assoc)
    return _SUCCESS


def _accept_when_there_is_room(store: Store, contents: bytes, name: str, source: str) -> None:
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_ROOM
    while True:
        try:
            store.accept(contents, name, source, read_name=False)
            return
        except limits.QueueFullError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _why_refused(error: Exception) -> str:
    """For the camera's screen, in at most 64 characters."""
    if isinstance(error, limits.TooLargeError):
        return f"Over the limit of {limits.MAX_FILE_BYTES // 1_000_000} MB a photo"
    if isinstance(error, limits.QueueFullError):
        return "Too many photos wait to be graded; send it again later"
    return "Could not be saved; the disk may be full"
