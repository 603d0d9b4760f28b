"""Start the server, on terms that are safe."""

import json
import secrets
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import uvicorn

from retigrade.clinic.limits import is_loopback
from retigrade.clinic.store import Store
from retigrade.clinic.web.app import create_app
from retigrade.clinic.web.review import OutboxStatus
from retigrade.errors import RetigradeError
from retigrade.files import is_there, write_text
from retigrade.progress import log
from retigrade.screening.grader import Grader

#: In the store, unless the user gives a file.
TOKEN_FILE = "token"
_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Listener:
    """Where the page is served, and what guards it."""

    host: str
    port: int
    tls_cert: Path | None = None
    tls_key: Path | None = None
    token_file: Path | None = None

    def check(self) -> None:
        """Raise RetigradeError if other computers could connect without TLS and a token, or a file is unusable."""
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
        if self.token_file:
            read_token(self.token_file)


def read_token(file: Path) -> str:
    """In UTF-8, or in UTF-16 as PowerShell saves it. Raise RetigradeError if it is no good as a token."""
    contents = file.read_bytes()
    token = contents.decode(json.detect_encoding(contents), errors="replace").strip()
    if not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise RetigradeError(f"{file}: expected one line of at least {_SHORTEST_TOKEN} ASCII characters")
    return token


def serve_page(listener: Listener, store: Store, grader: Grader, outbox: OutboxStatus | None = None) -> None:
    """Print the link, and serve the page and the API until the process is told to stop."""
    listener.check()
    token_file = listener.token_file or store.folder / TOKEN_FILE
    if not is_there(token_file):  # kept, so that scripts and open windows outlast a restart
        write_text(token_file, secrets.token_hex(24))
    token, is_ipv6 = read_token(token_file), ":" in listener.host
    try:
        listening = socket.create_server(
            (listener.host, listener.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise RetigradeError(f"cannot listen on {listener.host}, port {listener.port}: {error.strerror}") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listening:
        config = uvicorn.Config(
            create_app(grader, store, token, is_loopback(listener.host), outbox),
            ssl_certfile=listener.tls_cert,
            ssl_keyfile=listener.tls_key,
            log_level="warning",
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        log.info("Photos and reviews are kept in %s", store.folder)
        log.info(
            "Open %s://%s:%d/%s (Ctrl-C stops)",
            "https" if listener.tls_cert else "http",
            f"[{listener.host}]" if is_ipv6 else listener.host,
            listening.getsockname()[1],
            "" if listener.token_file else f"?{urlencode({'token': token})}",  # the user's own stays out of logs
        )
        uvicorn.Server(config).run([listening])
