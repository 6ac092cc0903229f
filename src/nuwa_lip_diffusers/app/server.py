"""Starting the page, with every part of Gradio that it does not use shut off."""

import os
import re
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from ..pipeline.loading import load_pipeline
from .controls import UPLOAD_MEGABYTES
from .models import Model
from .page import Page

MAX_WAITING = 32
MAX_MESSAGE_BYTES = 10_000_000  # strokes that cover a preview with noise are smaller
USED_ROUTES = re.compile(
    r"upload|upload_progress|queue/(join|data)|cancel|reset|heartbeat/\w+|info|app_id|startup-events|file=(?P<file>.*)"
)


def serve(names: Sequence[str], device: str | None, host: str | None, port: int | None) -> None:
    """Serve until interrupted. Every file that visitors bring or make is in one private folder, which then goes."""
    models = [Model(name, load_pipeline(name, device)) for name in names]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that stopping a container cleans up too
    with tempfile.TemporaryDirectory(prefix="nuwa-lip-", ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        os.environ["GRADIO_TEMP_DIR"] = str(root)  # Gradio's own folder is shared by all users and programs
        page = Page(models, root)
        blocks = page.blocks.queue(max_size=MAX_WAITING, api_open=False)
        # By default Gradio polls its queue a thousand times a second, which slows a model on the CPU.
        blocks._queue.sleep_when_free, blocks._queue.progress_update_sleep_when_free = 0.02, 1.0
        url = _launch(blocks, root, host, port)
        with suppress(KeyboardInterrupt):
            print(f"The page is at {url} (Ctrl+C stops it)", flush=True)
            page.work_forever()
        blocks.close(verbose=False)


def _launch(blocks: gr.Blocks, root: Path, host: str | None, port: int | None) -> str:
    try:
        _, url, _ = blocks.launch(
            server_name=host,
            server_port=port,
            theme=gr.themes.Default(
                primary_hue="pink", font=[gr.themes.Font("system-ui"), gr.themes.Font("sans-serif")]
            ),
            css=".html-container { padding: 0 !important; }",
            max_file_size=f"{UPLOAD_MEGABYTES}mb",
            app_kwargs={"middleware": [Middleware(Guard, root=root)]},
            footer_links=[],
            share=False,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            ssr_mode=False,  # This and the next would start servers in front of the guard.
            num_workers=0,
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:  # Gradio's message names its own parameters.
        raise OSError("cannot listen on that address and port; choose another --port or --host") from error
    return url


class Guard(BaseHTTPMiddleware):
    """Gradio fetches any URL that a request gives as a file. Here, a file is in `root` or it is refused."""

    def __init__(self, app: Any, root: Path) -> None:
        super().__init__(app)
        self.root = root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # Gradio misses a tab that closes in the middle of a heartbeat, and would keep its files for a day.
            tab = scope.get("path", "").partition("/gradio_api/heartbeat/")[2]
            if tab and (session := scope["app"].state_holder.session_data.get(tab)) is not None:
                session.is_closed = True

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        if await self._allows(request):
            return await call_next(request)
        return PlainTextResponse("This page does not offer that.", status_code=403)

    async def _allows(self, request: Request) -> bool:
        _, is_api, route = request.scope["path"].partition("/gradio_api/")
        if not is_api:
            return request.method in ("GET", "HEAD")
        if not (match := USED_ROUTES.fullmatch(route)):
            return False
        if match["file"] is not None:
            return self._is_ours(match["file"])
        if request.method != "POST" or route == "upload":
            return True
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
            return False
        try:
            return self._names_only_our_files(await request.json())
        except (ValueError, RecursionError):
            return False

    def _names_only_our_files(self, message: Any) -> bool:
        if isinstance(message, dict):
            is_foreign = "path" in message and not self._is_ours(str(message["path"]))
            return not is_foreign and self._names_only_our_files(list(message.values()))
        return not isinstance(message, list) or all(map(self._names_only_our_files, message))

    def _is_ours(self, name: str) -> bool:
        return Path(name).is_absolute() and Path(os.path.normpath(name)).is_relative_to(self.root)
