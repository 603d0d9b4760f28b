"""Why a site cannot reach its coordinator. FLARE does not say."""

import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection

from cryptography import x509
from nvflare.fuel.f3.drivers.aio_http_driver import WS_PATH

from retigrade.errors import RetigradeError
from retigrade.federation.flare.launcher import tls_context
from retigrade.federation.kits import PROJECT, SERVER, Kit
from retigrade.federation.masking import common_name

_SECONDS = 30
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's codes


def why_unreachable(kit: Kit) -> str | None:
    """None where the coordinator would take this kit now. Raises RetigradeError where waiting would not help."""
    host, port = kit.settings.host, kit.settings.port
    context = tls_context(kit.authority, kit.certificate, kit.key, is_server=False)
    try:
        with closing(HTTPSConnection(host, port, timeout=_SECONDS, context=context)) as connection:
            connection.connect()
            if (name := common_name(_certificate_of(connection.sock).subject)) != SERVER:
                raise RetigradeError(f"{host}:{port} answers with the kit of {name!r}, not the coordinator's")
            connection.request("GET", f"/{WS_PATH}")
            status = connection.getresponse().status
    except ssl.SSLCertVerificationError as error:
        raise RetigradeError(f"cannot trust the coordinator at {host}:{port}: {_cause_of(error, host, port)}") from None
    except ConnectionResetError, ssl.SSLError:
        return f"{host}:{port} closed the connection (if this lasts, a firewall or the coordinator's clock is at fault)"
    except (OSError, HTTPException) as error:
        return f"No coordinator at {host}:{port} ({getattr(error, 'strerror', None) or error})"
    if status == HTTPStatus.CONFLICT:
        raise RetigradeError(
            f"another machine or process is taking part with the kit of {kit.settings.name}. Each hospital needs its "
            "own kit; ask the coordinator for yours."
        )
    return None


def _cause_of(error: ssl.SSLCertVerificationError, host: str, port: int) -> str:
    if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
        return f"its {error.verify_message} by this machine's clock, which says {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    # Only to read who issued the certificate; nothing is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((host, port), _SECONDS) as tcp, context.wrap_socket(tcp, server_hostname=host) as tls:
        issuer = common_name(_certificate_of(tls).issuer)
    if issuer == PROJECT:
        return "this kit is from another federation; ask the coordinator for yours"
    return (
        f"its certificate was issued by {issuer!r}, so a proxy inspects TLS on the way, or another service has that "
        "port. Ask for the address to be exempt from inspection."
    )


def _certificate_of(connection: ssl.SSLSocket) -> x509.Certificate:
    return x509.load_der_x509_certificate(connection.getpeercert(binary_form=True) or b"")
