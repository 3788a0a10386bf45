"""Keeps other sites' pages from using the service through a visitor's browser."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .hosts import is_loopback

_NO_CONTENT = "default-src 'none'; frame-ancestors 'none'"
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Guard:
    app: ASGIApp
    any_host: bool
    """With tokens, a page that points its own name at this machine still has no token."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Content-Security-Policy", _NO_CONTENT)  # the page has its own
            await send(message)

        app = self.app
        if reason := self._refusal(scope):
            app = JSONResponse({"error": {"code": "cross_site", "message": reason}}, 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not (self.any_host or is_loopback(re.sub(r":\d+$", "", host).strip("[]"))):
            return "Host: without tokens, only localhost and loopback addresses are served"
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "Origin: requests from other sites are refused"
        is_link_to_page = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        is_ours = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not (is_ours or is_link_to_page):
            return "Sec-Fetch-Site: requests from other sites are refused"
        return None
