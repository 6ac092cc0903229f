"""What the running server refuses. The files that these tests ask it for are their own."""

import os

import httpx
import pytest
from app.driver import APP

from nuwa_lip_diffusers.app.server import answering

pytestmark = pytest.mark.slow

WHOLE = {"left": 0, "top": 0, "right": 200, "bottom": 160, "shrink": 1}


@pytest.fixture
def client(url):
    with httpx.Client(base_url=url, timeout=90) as client:
        yield client


def visit(client, photo):
    """A new session's address, and the id of its picture."""
    session = f"sessions/{client.post('sessions').json()}"
    state = client.post(f"{session}/photo", params={"id": "1", "name": "../a.png"}, content=photo.read_bytes()).json()
    return session, state["step"]["picture"]


def test_only_the_pages_own_files_are_served(client, small, server_files):
    visit(client, small)
    (stored,) = (path for path in server_files.rglob("*") if path.is_file())  # and no upload
    assert client.get("main.js").text == (APP / "static/main.js").read_text()
    for name in ("../routes.py", str(stored), os.path.relpath(stored, APP / "static")):
        assert client.get(name.replace(".", "%2E").replace("/", "%2F")).status_code == 404


def test_a_visitor_reaches_only_their_own_pictures(client, small):
    (mine, my_picture), (theirs, _) = visit(client, small), visit(client, small)
    assert client.get(f"{mine}/previews/{my_picture}", params=WHOLE).status_code == 200
    assert client.get(f"{theirs}/previews/{my_picture}", params=WHOLE).status_code == 404
    assert client.get(f"sessions/{'0' * 32}/previews/{my_picture}", params=WHOLE).status_code == 410
    download = client.get(f"{mine}/photo", params={"format": "lossless"})
    assert download.headers["Content-Disposition"] == 'attachment; filename="a.png"'


def test_other_sites_can_send_nothing_and_the_page_can_load_nothing_from_them(client):
    assert client.post("sessions", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    framed = client.get("", headers={"Sec-Fetch-Site": "cross-site"})  # as on a Space
    assert (framed.status_code, framed.headers["Content-Security-Policy"][:19]) == (200, "default-src 'self';")


def test_sizes_and_forms_are_checked(client, small, server_files):
    session, picture = visit(client, small)
    megabytes = (bytes(2**20) for _ in range(201))
    assert client.post(f"{session}/photo?id=2&name=a", content=megabytes).status_code == 413
    assert client.post(f"{session}/commands", content=b" " * 10**6).status_code == 413
    for command in ({"do": "close"}, {"do": "example", "name": "../coffee"}, {"do": "fill", "count": 9}):
        assert client.post(f"{session}/commands", json={"id": "3", **command}).status_code == 400
    for wrong in ({"right": 201}, {"left": 200}, {"top": -1}, {"shrink": 0}):
        assert client.get(f"{session}/previews/{picture}", params=WHOLE | wrong).status_code == 400
    assert client.get(f"{session}/photo?format=../x").status_code == 400
    assert sum(path.is_file() for path in server_files.rglob("*")) == 1


def test_a_taken_port_is_passed_over_or_reported(url, sessions):
    taken = httpx.URL(url).port
    with answering(sessions, "127.0.0.1", [taken, 0]) as other:
        assert other != url and httpx.get(f"{other}server", timeout=90).json()["models"] == ["tiny"]
    with pytest.raises(OSError, match="choose another --port"), answering(sessions, "127.0.0.1", [taken]):
        pass
