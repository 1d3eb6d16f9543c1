"""The server answers only its own page. Any other site that the browser has open can send it requests too."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 32 * 2**20
_HOSTS = ("127.0.0.1", "localhost")  # any other name that leads here belongs to someone else's site
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    """Passes on what lies under /TOKEN/. The Host may have any port, since an SSH tunnel can change it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._refusal(scope) or self._app
        await answer(dict(scope, root_path=f"/{self._token}"), receive, marked)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        name, _, port = host.partition(":")
        token, slash, rest = scope["path"][1:].partition("/")
        if name not in _HOSTS or not (port or "0").isdecimal():
            return _error(403, "This server answers only at 127.0.0.1.")
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return _error(403, "This is not the review's address. Open the one that trustseg review printed.")
        from_elsewhere = bool(rest) and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if from_elsewhere or headers.get("origin", f"http://{host}") != f"http://{host}":
            return _error(403, "This server answers only its own page.")
        if not slash:
            return RedirectResponse(f"/{self._token}/")
        if scope["method"] in ("GET", "HEAD"):
            return None
        if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return _error(415, "The request must be JSON.")
        length = headers.get("content-length", "")
        if "transfer-encoding" in headers or not length.isdecimal():
            return _error(411, "The request must state its length.")
        return _error(413, f"The request is over {MAX_BODY >> 20} MB.") if int(length) > MAX_BODY else None


def _error(status: int, text: str) -> Response:
    return JSONResponse({"error": text}, status)
