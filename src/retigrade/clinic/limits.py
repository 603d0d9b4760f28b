"""The limits that every way in shares."""

import ipaddress

from retigrade.errors import RetigradeError

MAX_FILE_BYTES = 200_000_000
#: At once.
MAX_REQUESTS = 64
MAX_WAITING_BYTES = 2_000_000_000
#: A sender that says nothing for this long has gone.
SECONDS_OF_SILENCE = 60


class TooLargeError(RetigradeError):
    """The file is over the limit, and always will be."""


class QueueFullError(RetigradeError):
    """Too much waits to be graded. The same file will be taken later."""


def check_file_size(name: str, size: int) -> None:
    """Raise TooLargeError for a file of more than MAX_FILE_BYTES."""
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"{name} is over the limit of {MAX_FILE_BYTES // 1_000_000} MB a file")


def check_waiting(size: int) -> None:
    """Raise QueueFullError if more than MAX_WAITING_BYTES would wait."""
    if size > MAX_WAITING_BYTES:
        raise QueueFullError(
            f"the queue is full, with {MAX_WAITING_BYTES // 1_000_000} MB of photos waiting; try again shortly"
        )


def is_loopback(host: str) -> bool:
    """Whether only this computer can reach the name or address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
