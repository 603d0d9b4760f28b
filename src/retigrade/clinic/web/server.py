"""Start the server, on terms that are safe."""

import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

import cv2
import uvicorn

from retigrade.clinic.web.app import create_app
from retigrade.clinic.web.guard import is_loopback
from retigrade.clinic.web.store import Store
from retigrade.errors import RetigradeError
from retigrade.progress import log
from retigrade.screening.grader import Grader

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Listener:
    host: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None
    token_file: Path | None = None

    def checked_token(self) -> str | None:
        if not is_loopback(self.host) and not (self.tls_cert and self.tls_key and self.token_file):
            raise RetigradeError(
                f"other computers can reach {self.host!r}, so it needs --tls-cert, --tls-key and --token-file"
            )
        if self.tls_cert or self.tls_key:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert or "", self.tls_key)
            except OSError as error:
                raise RetigradeError(
                    f"--tls-cert and --tls-key must be a matching pair of PEM files: {error}"
                ) from None
        token = self.token_file.read_text(encoding="utf-8-sig", errors="replace").strip() if self.token_file else None
        if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
            raise RetigradeError(f"{self.token_file}: expected one line of at least {_SHORTEST_TOKEN} ASCII characters")
        return token


def run_server(listener: Listener, folder: Path, model: Path | None) -> None:
    token = listener.checked_token()
    cv2.setNumThreads(1)  # every core already has a photo of its own
    grader = Grader.load(model)
    is_ipv6 = ":" in listener.host
    try:
        listening = socket.create_server(
            (listener.host, listener.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise RetigradeError(f"cannot listen on {listener.host}, port {listener.port}: {error.strerror}") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listening:
        config = uvicorn.Config(
            create_app(grader, Store(folder), token, loopback_only=is_loopback(listener.host)),
            ssl_certfile=listener.tls_cert,
            ssl_keyfile=listener.tls_key,
            log_level="warning",
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        host = f"[{listener.host}]" if is_ipv6 else listener.host
        log.info("Photos and reviews are kept in %s", folder)
        log.info(
            "Open %s://%s:%d/ (Ctrl-C stops)",
            "https" if listener.tls_cert else "http",
            host,
            listening.getsockname()[1],
        )
        uvicorn.Server(config).run([listening])
