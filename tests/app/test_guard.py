"""What the running server refuses. The file and the web server that these tests ask it for are their own."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import gradio as gr
import httpx
import pytest
from starlette.middleware import Middleware

from nuwa_lip_diffusers.app.server import Guard

REFUSAL = (403, "This page does not offer that.")


def answer(response):
    return response.status_code, response.text


def test_only_its_own_files_are_served(url, server_files):
    (root,) = server_files.glob("nuwa-lip-*")
    (root / "ours.txt").write_text("ours")
    (server_files / "private.txt").write_text("private")
    assert answer(httpx.get(f"{url}gradio_api/file={root}/ours.txt")) == (200, "ours")
    (root / "ours.txt").unlink()
    assert httpx.get(f"{url}gradio_api/file={root}").status_code == 403
    for name in (f"{server_files}/private.txt", f"{root}/%2E%2E/private.txt"):
        assert answer(httpx.get(f"{url}gradio_api/file={name}")) == REFUSAL


def test_no_url_is_fetched(url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/photo.jpg"
        for route in ("file=", "file/", "proxy="):
            assert answer(httpx.get(f"{url}gradio_api/{route}{address}")) == REFUSAL
        file = {"path": address, "meta": {"_type": "gradio.FileData"}}
        message = {"data": [None, file], "fn_index": 0, "session_hash": "test"}
        for route in ("queue/join", "run/predict", "call/fill"):
            assert answer(httpx.post(f"{url}gradio_api/{route}", json=message)) == REFUSAL
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_sizes_are_limited(url, tmp_path):
    with (tmp_path / "huge.jpg").open("w+b") as file:
        file.truncate(200 * 2**20 + 1)
        assert httpx.post(f"{url}gradio_api/upload", files={"files": file}, timeout=60).status_code == 413
    assert answer(httpx.post(f"{url}gradio_api/queue/join", json={"data": ["x" * 10**7]})) == REFUSAL


def test_it_is_on_loopback_with_analytics_off(url):
    assert url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{url}config").json()["analytics_enabled"] is False


def test_a_tab_that_closes_in_the_middle_of_a_heartbeat_counts_as_closed(tmp_path):
    with gr.Blocks(analytics_enabled=False) as blocks:
        gr.State()
    app = gr.routes.App.create_app(blocks, app_kwargs={"middleware": [Middleware(Guard, root=tmp_path)]})
    closing, staying = app.state_holder["closing"], app.state_holder["staying"]

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        await asyncio.sleep(0)

    address = {"path": "/gradio_api/heartbeat/closing", "query_string": b"", "server": ("127.0.0.1", 80)}
    request = app({"type": "http", "method": "GET", "headers": [], **address}, receive, send)
    with ThreadPoolExecutor() as pool:  # Playwright's event loop occupies this thread
        pool.submit(asyncio.run, request).result()
    assert closing.is_closed and not staying.is_closed
