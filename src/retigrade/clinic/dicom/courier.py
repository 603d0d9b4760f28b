"""Take the outbox's reports to the archive, with C-STORE."""

import io
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from pydicom import dcmread, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from retigrade.clinic.dicom import wire
from retigrade.clinic.dicom.outbox import Outbox, Waiting
from retigrade.clinic.dicom.peers import OWN_AE_TITLE, Archive
from retigrade.clinic.dicom.report import REPORT_CLASS
from retigrade.progress import log

# PS3.7, C.5.8. It has the report already: we were stopped before we could note that.
_DUPLICATE_INSTANCE = 0x0111
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 10, 30


class Courier:
    """A report leaves the outbox only once the archive has acknowledged it; one sent twice has the same UID."""

    def __init__(self, outbox: Outbox, archive: Archive) -> None:
        self._outbox, self._archive = outbox, archive
        self._entity = AE(OWN_AE_TITLE)
        self._entity.add_requested_context(REPORT_CLASS, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
        self._entity.connection_timeout = _SECONDS_TO_CONNECT
        self._entity.acse_timeout = self._entity.dimse_timeout = _SECONDS_TO_ANSWER
        self._connection: socket.socket | None = None
        self._is_closed = False
        #: Why the archive could not be reached when it was last tried.
        self.error: str | None = None

    def deliver(self) -> None:
        """Send all that may be sent now, over one association."""
        if not (report := self._outbox.next_to_send()):
            return
        try:
            association = self._associate()
        except OSError as error:
            self._note(error.strerror or str(error))
            return
        self._note(None)
        try:
            while report and association.is_established:
                if refusal := _send(association, report):
                    self._outbox.refused(report, refusal)
                else:
                    self._outbox.delivered(report)
                report = self._outbox.next_to_send()
        finally:
            association.release()

    def status(self) -> dict[str, Any]:
        """The outbox's status, with the archive and what is wrong with it."""
        status = self._outbox.status()
        return status | {"archive": str(self._archive), "error": self.error or status["error"]}

    def close(self) -> None:
        """Hang up, from any thread: the process could not end while pynetdicom waits for a silent archive."""
        self._is_closed = True
        if self._connection:
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    def _connected(self, event: evt.Event) -> None:
        transport: Any = event.assoc.dul.socket
        self._connection = transport.socket
        wire.prepare(transport.socket, _SECONDS_TO_ANSWER)
        transport.recv = partial(wire.read, transport.socket)
        if self._is_closed:
            self.close()

    def _associate(self) -> Association:
        archive = self._archive
        association = self._entity.associate(
            archive.host,
            archive.port,
            ae_title=archive.ae_title,
            tls_args=(archive.tls, archive.host) if archive.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, self._connected)],
        )
        if association.is_established:
            return association
        if association.is_rejected:
            raise ConnectionError(f"it turns us away: check its AE title, and that it knows {OWN_AE_TITLE}")
        if association.rejected_contexts:
            raise ConnectionError(f"it does not take {REPORT_CLASS.name}")
        raise ConnectionError("it does not answer" + (", or its certificate is not trusted" if archive.tls else ""))

    def _note(self, problem: str | None) -> None:
        error = problem and f"cannot send to {self._archive}: {problem}"
        if error != self.error and not self._is_closed:
            if error:
                log.warning("Outbox: %s. Reports wait, and are tried again", error)
            else:
                log.info("Outbox: %s answers again", self._archive)
        self.error = error


def _send(association: Association, report: Waiting) -> str | None:
    """Return why the archive did not take it, if so."""
    try:
        answer = association.send_c_store(dcmread(io.BytesIO(report.file)))
    except RuntimeError:  # the association has just ended
        answer = None
    if not answer:
        association.abort()
        return "the archive did not acknowledge it"
    if answer.Status == _DUPLICATE_INSTANCE or code_to_category(answer.Status) in ("Success", "Warning"):
        return None
    return f"the archive refused it, with status {answer.Status:04X} {answer.get('ErrorComment', '')}".strip()
