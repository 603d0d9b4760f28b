"""Keep out other web sites in the same browser and, where there is a token, anyone without it."""

import base64
import ipaddress
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # a deleted photo must not live on in the browser's cache
}
_LARGEST_JSON_BODY = 65536


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, loopback_only: bool) -> None:
        self._app, self._token, self._loopback_only = app, token, loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, but the browser then sends that name.
        if self._loopback_only and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return JSONResponse({"detail": "open this server as localhost or 127.0.0.1"}, 403)
        own = f"{scope['scheme']}://{host}"
        follows_link = scope["method"] == "GET" and scope["path"] == "/"
        from_elsewhere = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if headers.get("origin", own) != own or (from_elsewhere and not follows_link):
            return JSONResponse({"detail": "requests from other web sites are refused"}, 403)
        if self._token and not secrets.compare_digest(_offered_token(headers), self._token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="Retigrade"'}
            return JSONResponse({"detail": "send the token, as a bearer token or as the password"}, 401, challenge)
        is_upload = scope["path"].endswith(("/grade", "/photos"))  # these stream, under limits of their own
        if not is_upload and (
            "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _LARGEST_JSON_BODY
        ):
            return JSONResponse({"detail": f"expected a Content-Length of at most {_LARGEST_JSON_BODY}"}, 413)
        return None


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
