"""Sockets under pynetdicom, in both directions."""

import socket
from contextlib import suppress


def prepare(connection: socket.socket, seconds_of_silence: float) -> None:
    """Send at once, and give up on a silent peer: pynetdicom would wait for ever for the rest of a message."""
    connection.settimeout(seconds_of_silence)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def read(connection: socket.socket, count: int) -> bytearray:
    """Stands in for pynetdicom's reader, whose 4 KB pieces each wait for the interpreter while photos are graded.

    Returns fewer than `count` bytes if the connection ends.
    """
    received = bytearray()
    with suppress(OSError):
        while len(received) < count:
            if hasattr(socket, "TCP_QUICKACK"):  # a peer that uses Nagle's algorithm would idle 40 ms a message
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (piece := connection.recv(min(count - len(received), 1 << 20))):
                break
            received += piece
    return received
