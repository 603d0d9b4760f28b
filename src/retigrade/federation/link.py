"""Messages over FLARE's mutual-TLS network, with its streaming and reconnection.

FLARE's job system and its administrator, through which code, shell commands and logs travel, are never started.
A site only asks; it answers no request.
"""

import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nvflare.fuel.f3.cellnet.cell import Cell
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import Encoding, MessageHeaderKey, MessagePropKey, ReturnCode
from nvflare.fuel.f3.cellnet.utils import make_reply
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.stats_pool import StatsPoolManager
from nvflare.fuel.f3.streaming.stream_const import StreamHeaderKey

from retigrade.errors import RetigradeError
from retigrade.federation.kits import SERVER, Kit

#: A message's JSON, and the weights beside it.
Parcel = tuple[str, bytes]

_CHANNEL, _TOPIC, _HEADER = "retigrade", "exchange", "retigrade.message"
_SECONDS_WITHOUT_PROGRESS = 30.0


class Link:
    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def is_connected(self, name: str = SERVER) -> bool:
        return bool(self._cell.core_cell.is_cell_connected(name))

    def exchange(self, parcel: Parcel) -> Parcel | None:
        """Send a parcel to the coordinator. None where no reply came."""
        if not self.is_connected():
            return None
        reply = self._cell.send_request(
            channel=_CHANNEL,
            topic=_TOPIC,
            target=SERVER,
            request=_as_message(parcel),
            timeout=_SECONDS_WITHOUT_PROGRESS,
            optional=True,
            abort_signal=self,
        )
        return _as_parcel(reply) if reply.get_header(_HEADER) else None

    @property
    def triggered(self) -> bool:
        """FLARE asks its abort signal for this while it waits for a reply."""
        return not self.is_connected()


@contextmanager
def listening(kit: Kit, address: str, reply_to: Callable[[str, Parcel], Parcel]) -> Iterator[Link]:
    """`reply_to` gets the name on the sender's certificate, and runs on any thread."""
    try:  # FLARE would try again for ever, and say nothing
        socket.create_server((address, kit.card.port)).close()
    except OSError as error:
        raise RetigradeError(
            f"cannot listen on {address}:{kit.card.port}: {error.strerror}. "
            "Behind a router, give one of this machine's own addresses with --listen."
        ) from None

    def handle(request: Any) -> Any:
        return _as_message(reply_to(request.get_header(MessageHeaderKey.ORIGIN), _as_parcel(request)))

    with _cell(kit, address, "server", kit.card.sites) as cell:
        cell.register_request_cb(channel=_CHANNEL, topic=_TOPIC, cb=handle)
        cell.start()
        yield Link(cell)


@contextmanager
def connecting(kit: Kit) -> Iterator[Link]:
    with _cell(kit, kit.card.host, "client", [SERVER]) as cell:
        cell.start()
        yield Link(cell)


def why_unreachable(kit: Kit) -> str | None:
    """FLARE does not say why it cannot connect. Raises where waiting would not help."""
    place = f"{kit.card.host}:{kit.card.port}"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the certificate names a role, which FLARE checks
    context.load_verify_locations(kit.authority)
    context.load_cert_chain(kit.certificate, kit.key)
    try:
        with socket.create_connection((kit.card.host, kit.card.port), 10) as plain, context.wrap_socket(plain):
            return None
    except ssl.SSLCertVerificationError as error:
        raise RetigradeError(
            f"the certificates of this kit and of the coordinator at {place} do not match ({error.verify_message}). "
            "The kit is probably from another federation; ask the coordinator for yours."
        ) from None
    except OSError as error:
        return f"No coordinator at {place} ({error.strerror or error})"


@contextmanager
def _cell(kit: Kit, host: str, side: str, peers: list[str]) -> Iterator[Any]:
    engine_log = logging.getLogger("nvflare")
    engine_log.propagate = False
    engine_log.handlers = [logging.NullHandler()]
    files = {"ca_cert": kit.authority, f"{side}_cert": kit.certificate, f"{side}_key": kit.key}
    credentials = {name: str(file) for name, file in files.items()} | {"connection_security": "mtls"}
    pools_before = set(StatsPoolManager.pools)
    cell = Cell(kit.card.name, f"https://{host}:{kit.card.port}", secure=True, credentials=credentials)

    def guard(message: Any) -> Any:
        """Let through only plain bytes that a known peer sends to us in its own name."""
        origin, header = message.get_header(MessageHeaderKey.ORIGIN), message.get_header
        is_direct = origin == message.get_prop(MessagePropKey.COMMON_NAME) and origin in peers
        has_objects = Encoding.FOBS in map(
            header, (MessageHeaderKey.PAYLOAD_ENCODING, StreamHeaderKey.PAYLOAD_ENCODING)
        )
        is_for_us = header(MessageHeaderKey.DESTINATION) == kit.card.name and not header(MessageHeaderKey.CONN_URL)
        return None if is_direct and is_for_us and not has_objects else make_reply(ReturnCode.UNAUTHENTICATED)

    cell.core_cell.add_incoming_filter("*", "*", guard)
    try:
        yield cell
    finally:
        cell.stop()
        # FLARE keeps these for the life of the process, and would refuse a second run in it.
        CoreCell.ALL_CELLS.pop(kit.card.name, None)
        for pool in set(StatsPoolManager.pools) - pools_before:
            StatsPoolManager.delete_pool(pool)


def _as_message(parcel: Parcel) -> Any:
    return Message({_HEADER: parcel[0]}, parcel[1] or None)


def _as_parcel(message: Any) -> Parcel:
    return str(message.get_header(_HEADER)), bytes(message.payload or b"")
