"""Run inside a test's network namespace: what a site makes of several servers on its port, and what it answers."""

import socket
import ssl
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key
from nvflare.private.fed.client.admin_commands import AdminCommands
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from retigrade.errors import RetigradeError
from retigrade.federation.flare import guard
from retigrade.federation.flare.launcher import tls_context
from retigrade.federation.flare.reach import why_unreachable
from retigrade.federation.kits import open_kit


@contextmanager
def answering(certificate, key):
    """Yields a list that gets each request."""
    context, requests = tls_context(ours / "north/rootCA.pem", certificate, key, is_server=True), []

    def serve(server):
        with suppress(OSError):
            while connection := server.accept()[0]:
                with suppress(OSError), context.wrap_socket(connection, server_side=True) as tls:
                    requests.append(tls.recv(1000))
                    tls.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 8002)) as server:
        (thread := Thread(target=serve, args=(server,))).start()
        yield requests
        server.shutdown(socket.SHUT_RDWR)
        thread.join()


def verdict():
    try:
        return why_unreachable(open_kit(ours / "north", "join"))
    except RetigradeError as error:
        return str(error).removeprefix("cannot trust the coordinator at 127.0.0.1:8002: ")


if __name__ == "__main__":
    ours, foreign = map(Path, sys.argv[1:])
    private, public = generate_keys()
    proxy = generate_cert(Identity("server"), Identity("Hospital proxy"), private, public)
    (foreign / "proxy.crt").write_bytes(serialize_cert(proxy))
    (foreign / "proxy.key").write_bytes(serialize_pri_key(private))
    servers = {
        "ours": ours / "coordinator/server",
        "foreign": foreign / "coordinator/server",
        "a site's": ours / "south/client",
        "proxy": foreign / "proxy",
    }
    for name, stem in servers.items():
        with answering(stem.with_suffix(".crt"), stem.with_suffix(".key")):
            print(f"{name}: {verdict()}")

    stranger = tls_context(ours / "north/rootCA.pem", foreign / "north/client.crt", foreign / "north/client.key", False)
    with answering(ours / "coordinator/server.crt", ours / "coordinator/server.key") as heard:
        with (
            suppress(ssl.SSLError, OSError),
            stranger.wrap_socket(socket.create_connection(("127.0.0.1", 8002))) as tls,
        ):
            tls.sendall(b"hello")
            tls.recv(1)
        print("foreign site:", "heard" if heard else "refused")

    guard.harden()
    left = [*ClientRequestProcessors.request_processors, *AdminCommands.commands]
    print("answers:", *sorted(type(one).__name__.removesuffix("Processor") for one in left))
