"""Starting and stopping the page."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from ..selection import Selector
from .models import Model
from .routes import build_app
from .selecting import SharedSelector
from .session import Studio
from .sessions import Sessions
from .worker import Worker

USUAL_PORTS = range(7860, 7960)
SWEEP_SECONDS = 1


def serve(models: Sequence[Model], selector: Selector, host: str | None, port: int | None) -> None:
    """Serve until interrupted. Every file that visitors bring or make is in one private folder, which then goes."""
    # A Hugging Face Space says where to listen in Gradio's variables.
    host = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
    port = port or int(os.environ.get("GRADIO_SERVER_PORT", 0))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that stopping a container cleans up too
    worker = Worker()
    with tempfile.TemporaryDirectory(prefix="nuwa-lip-", ignore_cleanup_errors=True) as root:
        sessions = Sessions(Studio(models, SharedSelector(selector, worker), worker), Path(root))
        with suppress(KeyboardInterrupt), answering(sessions, host, [port] if port else USUAL_PORTS) as url:
            print(f"The page is at {url} (Ctrl+C stops it)", flush=True)
            while True:
                worker.run_next(timeout=1)  # Windows cannot interrupt an endless wait


@contextmanager
def answering(sessions: Sessions, host: str, ports: Sequence[int]) -> Iterator[str]:
    """Answer requests and end old sessions in the background. Yields the page's address."""
    config = uvicorn.Config(build_app(sessions), log_level="warning", lifespan="off", ws="none")
    server, stopped = uvicorn.Server(config), threading.Event()

    def sweep() -> None:
        while not stopped.wait(SWEEP_SECONDS):
            sessions.sweep()

    listener = _listen(host, ports)
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    threading.Thread(target=sweep, daemon=True).start()
    try:
        name = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        yield f"http://{name}:{listener.getsockname()[1]}/"
    finally:
        server.should_exit = server.force_exit = True
        stopped.set()


def _listen(host: str, ports: Sequence[int]) -> socket.socket:
    for port in ports:
        with suppress(OSError):
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each small answer takes 40 ms
            return listener
    raise OSError("cannot listen on that address and port; choose another --port or --host")
