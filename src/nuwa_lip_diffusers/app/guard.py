"""Limits that hold for every request and every answer."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_MEGABYTES = 200
MAX_MESSAGE_BYTES = 200_000  # the longest stroke is smaller
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:",  # the browser loads nothing from elsewhere
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no photo stays in a shared computer's cache, and no script outlives an upgrade
}


class Guard:
    """Another site that is open in the same browser may show the page, but may not send it anything."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        is_foreign = Headers(scope=scope).get("sec-fetch-site", "same-origin") != "same-origin"
        if is_foreign and scope["method"] not in ("GET", "HEAD"):
            await PlainTextResponse("This page does not offer that.", status_code=403)(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_headers)
