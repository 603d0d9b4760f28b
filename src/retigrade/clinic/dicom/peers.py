"""Who may send to us, where the archive is, and the TLS between us."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retigrade.errors import RetigradeError

OWN_AE_TITLE = "RETIGRADE"

# PS3.5, table 6.2-1: at most 16 ASCII characters, with no backslash, and not only spaces.
_AE_TITLE = r"(?P<title>(?! *@)[ -\[\]-~]{1,16})"


@dataclass(frozen=True)
class Sender:
    """Cameras that may connect: those on a network, and of one AE title if that is given."""

    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    ae_title: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `[AE@]ADDRESS`. A title alone is refused, because anyone can claim one."""
        named = re.fullmatch(rf"{_AE_TITLE}@(?P<address>.+)", text)
        try:
            network = ipaddress.ip_network((named["address"] if named else text).strip("[]"))
        except ValueError:
            raise RetigradeError(
                f"--dicom-allow: expected an IP address or network, with or without an AE title, "
                f"as in CAMERA1@192.168.1.20 or 192.168.1.0/24; found {text!r}"
            ) from None
        return cls(network, named["title"].strip() if named else None)

    def is_at(self, host: str) -> bool:
        """Whether this sender's network holds the IP address `host`."""
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address) in self.network


@dataclass(frozen=True)
class Archive:
    """Where reports go."""

    ae_title: str
    host: str
    port: int
    tls: ssl.SSLContext | None = None

    @classmethod
    def parse(cls, text: str, tls: ssl.SSLContext | None = None) -> Self:
        """Read `AE@HOST:PORT`, with an IPv6 address in brackets."""
        found = re.fullmatch(rf"{_AE_TITLE}@(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>\d{{1,5}})", text)
        if not found or not 0 < int(found["port"]) < 65536:
            raise RetigradeError(
                f"--send-to: expected AE@HOST:PORT, as in ARCHIVE@192.168.1.5:104, "
                f"with an AE title of at most 16 characters; found {text!r}"
            )
        return cls(found["title"].strip(), found["host"].strip("[]"), int(found["port"]), tls)

    def __str__(self) -> str:
        return f"{self.ae_title}@{host_and_port(self.host, self.port)}"


@dataclass(frozen=True)
class Certificates:
    """PEM files: our own certificate and key, and the authorities that sign the cameras' and the archive's."""

    cert: Path | None = None
    key: Path | None = None
    senders_ca: Path | None = None
    archive_ca: Path | None = None

    def for_receiving(self) -> ssl.SSLContext | None:
        """None where TLS was not asked for. Raises RetigradeError on a file that cannot be used."""
        if not (self.cert or self.key or self.senders_ca):
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._identify(context)
        if self.senders_ca:
            _trust(context, self.senders_ca, "--dicom-ca")
        return context

    def for_sending(self) -> ssl.SSLContext | None:
        """None where TLS was not asked for. The archive's certificate must name its host."""
        if not self.archive_ca:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        _trust(context, self.archive_ca, "--archive-ca")
        if self.cert or self.key:
            self._identify(context)
        return context

    def _identify(self, context: ssl.SSLContext) -> None:
        try:
            context.load_cert_chain(self.cert or "", self.key)
        except OSError as error:
            raise RetigradeError(
                f"--dicom-cert and --dicom-key must be a matching pair of PEM files: {error}"
            ) from None


def _trust(context: ssl.SSLContext, authority: Path, option: str) -> None:
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise RetigradeError(f"{option}: {authority} must be a PEM certificate: {error}") from None
    context.verify_mode = ssl.CERT_REQUIRED


def host_and_port(host: str, port: int) -> str:
    """As they are written together, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
