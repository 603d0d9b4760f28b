"""The receiver's connections: who is let in, and how much they may send."""

import socket
import ssl
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import RequestHandler

from retigrade.clinic import limits
from retigrade.clinic.dicom import wire
from retigrade.clinic.dicom.peers import Sender
from retigrade.errors import RetigradeError
from retigrade.progress import log

# A photo of the largest size comes with the negotiation, its command and each fragment's header.
_ROOM_FOR_HEADERS = 1 << 20


@dataclass(frozen=True)
class Door:
    """Where the receiver listens, and to whom. Raises RetigradeError if that would be anyone on the network."""

    port: int
    host: str = "127.0.0.1"
    senders: tuple[Sender, ...] = ()
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not self.senders and not limits.is_loopback(self.host):
            raise RetigradeError(
                f"other computers can reach {self.host!r}, so list each camera with --dicom-allow AE@ADDRESS"
            )

    def admits(self, address: str, ae_title: str | None = None) -> bool:
        """Whether a caller is let in. Before it has given its title, its address alone decides."""
        return not self.senders or any(
            sender.is_at(address) and (ae_title is None or sender.ae_title in (None, ae_title))
            for sender in self.senders
        )


class Handler(RequestHandler):
    """Runs in a thread for each connection. pynetdicom's own TLS handshake would let one silent caller stall all."""

    def __init__(self, door: Door, *arguments: Any) -> None:
        self._door = door
        super().__init__(*arguments)

    def handle(self) -> None:
        """Start an association, unless the caller's address or TLS handshake is refused."""
        address = self.client_address[0]
        try:
            if not self._door.admits(address):
                raise PermissionError("no --dicom-allow lists it")
            wire.prepare(self.request, limits.SECONDS_OF_SILENCE)
            if self._door.tls:
                self.request = self._door.tls.wrap_socket(self.request, server_side=True)
        except OSError as error:
            log.warning("DICOM: refused %s: %s", address, error)
            self.request.close()
        else:
            super().handle()


class Connections:
    """Counts the bytes that are in memory for each association, since pynetdicom reads a message of any length."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: WeakKeyDictionary[Association, int] = WeakKeyDictionary()

    def meter(self, event: evt.Event) -> None:
        """Take over reading from a new connection."""
        transport: Any = event.assoc.dul.socket
        transport.recv = partial(self._read, event.assoc, transport.socket)
        self.settle(event.assoc)

    def settle(self, association: Association) -> None:
        """Note that what the association has sent so far is dealt with."""
        with self._lock:
            self._held[association] = 0

    def close(self) -> None:
        """Hang up on every camera, and wait for the photos that are being saved."""
        with self._lock:
            associations = [association for association in self._held if association.is_alive()]
        for association in associations:
            association.dul.socket.close()  # type: ignore[union-attr]
        for association in associations:
            if association.is_established:
                association.join()

    def _read(self, association: Association, connection: socket.socket, count: int) -> bytearray:
        """Return fewer bytes than `count` to end the connection."""
        try:
            self._reserve(association, count)
        except RetigradeError as excess:
            log.warning("DICOM: hung up on %s: %s", association.requestor.address, excess)
            return bytearray()
        return wire.read(connection, count)

    def _reserve(self, association: Association, count: int) -> None:
        with self._lock:
            self._held[association] += count
            limits.check_file_size("a photo", self._held[association] - _ROOM_FOR_HEADERS)
            limits.check_waiting(sum(held for other, held in self._held.items() if other.dul.is_alive()))
