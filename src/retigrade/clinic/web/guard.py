"""Keep out anyone without the token, and other web sites in the same browser."""

import base64
import re
import secrets
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retigrade.clinic.limits import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "strict-origin",  # the page's first address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # a deleted photo must not live on in the browser's cache
}
_LARGEST_JSON_BODY = 65536
# These stream, under limits of their own.
_UPLOADS = ("/api/grade", "/review/uploads")
_NO_TOKEN = "the token is missing or wrong: open the link that `retigrade serve` printed, or send it as a bearer token"


class Guard:
    """The token comes as a bearer token, as a password, or in the page's link, which leaves it in a cookie."""

    def __init__(self, app: ASGIApp, token: str, loopback_only: bool) -> None:
        self._app, self._token, self._loopback_only = app, token, loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        refusal, added = self._refusal(request), _HEADERS
        if not refusal and _opens_page(request):
            secure = "; Secure" if scope["scheme"] == "https" else ""
            cookie = f"{_cookie_name(request)}={quote(self._token)}; Path=/; HttpOnly; SameSite=Lax{secure}"
            added = added | {"Set-Cookie": cookie}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(added)
            await send(message)

        return await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        # Another site can point its own name at 127.0.0.1, but the browser then sends that name.
        if self._loopback_only and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return JSONResponse({"detail": "open this server as localhost or 127.0.0.1"}, 403)
        own = f"{request.scope['scheme']}://{host}"
        from_elsewhere = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if headers.get("origin", own) != own or (from_elsewhere and not _opens_page(request)):
            return JSONResponse({"detail": "requests from other web sites are refused"}, 403)
        if not any(secrets.compare_digest(offer, self._token.encode()) for offer in _offered_tokens(request)):
            # The page's own requests must not make the browser ask for a password every second.
            scheme = "Bearer" if headers.get("sec-fetch-mode") == "cors" else "Basic"
            return JSONResponse({"detail": _NO_TOKEN}, 401, {"WWW-Authenticate": f'{scheme} realm="Retigrade"'})
        if request.scope["path"] not in _UPLOADS and (
            "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _LARGEST_JSON_BODY
        ):
            return JSONResponse({"detail": f"expected a Content-Length of at most {_LARGEST_JSON_BODY}"}, 413)
        return None


def _opens_page(request: Request) -> bool:
    return request.method == "GET" and request.scope["path"] == "/"


def _cookie_name(request: Request) -> str:
    """A browser shares cookies between ports, and two servers must not overwrite each other's."""
    return "retigrade-" + re.sub(r"\W", "-", request.headers.get("host", ""), flags=re.ASCII)


def _offered_tokens(request: Request) -> list[bytes]:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    in_link = request.query_params.get("token", "") if _opens_page(request) else ""
    return [
        _password(credentials) if scheme.lower() == "basic" else credentials.encode(),
        unquote(request.cookies.get(_cookie_name(request), "")).encode(),
        in_link.encode(),
    ]


def _password(credentials: str) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
