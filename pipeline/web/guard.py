"""Lets only the user's own browser tab talk to the server."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")  # The port is left free, since a tunnel may change it.
MAX_BODY_BYTES = 30_000_000
SAFE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Every address starts with the token. Unlike a cookie, that is never sent to another port."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SAFE_HEADERS)
            await send(message)

        if refusal := self._refusal(scope):
            await PlainTextResponse(*refusal)(scope, receive, send_safely)
        else:
            await self.app({**scope, "root_path": f"/{self.token}"}, receive, send_safely)

    def _refusal(self, scope: Scope) -> tuple[str, int] | None:
        headers = Headers(scope=scope)
        host, length = headers.get("host", ""), headers.get("content-length", "0")
        if _host_name(host) not in LOCAL_NAMES or headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This request is for another host, or from another site.", 403
        first_part = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(first_part.encode(errors="replace"), self.token.encode()):
            return "Open the whole address that `reelcap serve` printed. It is new each time.", 403
        if "transfer-encoding" in headers or int(length) > MAX_BODY_BYTES:
            return f"An upload must state its size, and have at most {MAX_BODY_BYTES // 10**6} MB.", 413
        return None


def _host_name(host: str) -> str | None:
    try:
        return None if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
