import os
import shutil
import threading

import pytest
from app.driver import APP, Tab, chromium
from PIL import Image

from nuwa_lip_diffusers import Selector
from nuwa_lip_diffusers.app.models import Model
from nuwa_lip_diffusers.app.selecting import SharedSelector
from nuwa_lip_diffusers.app.server import answering
from nuwa_lip_diffusers.app.session import Studio
from nuwa_lip_diffusers.app.sessions import Sessions
from nuwa_lip_diffusers.app.worker import Worker


class HeldModel(Model):
    """While `may_finish` is clear, a fill stays at its first step. So no test has to race a model."""

    may_finish = threading.Event()

    def fill(self, photo, hole, seeds, options, report):
        while not self.may_finish.wait(0.02):
            report(0.25)
        return super().fill(photo, hole, seeds, options, report)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="package")
def shared_studio(tiny):
    worker, stopped = Worker(), threading.Event()

    def work():
        while not stopped.is_set():
            worker.run_next(timeout=0.1)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    yield Studio([HeldModel("tiny", tiny)], SharedSelector(Selector(), worker), worker)
    stopped.set()
    thread.join()


@pytest.fixture
def may_finish():
    HeldModel.may_finish.set()
    yield HeldModel.may_finish
    HeldModel.may_finish.set()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def server_files(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture
def sessions(shared_studio, server_files, clock, may_finish):
    return Sessions(shared_studio, server_files, clock)


@pytest.fixture
def url(sessions):
    with answering(sessions, "127.0.0.1", [0]) as url:
        yield url


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser):
    """Whatever a test does, the page may load nothing from another host and its scripts may not fail."""
    tabs = []

    def new_tab(url, **options):
        tabs.append(Tab(browser, url, **options))
        return tabs[-1]

    yield new_tab
    for tab in tabs:
        tab.context.close()
        assert [request for request in tab.requests if not request.startswith((tab.url, "data:", "blob:"))] == []
        assert tab.script_errors == []


@pytest.fixture
def tab(url, new_tab):
    return new_tab(url)


@pytest.fixture
def small(tmp_path):
    """A PNG of 200 x 160."""
    Image.open(APP / "examples/coffee.jpg").resize((200, 160)).save(tmp_path / "small.png")
    return tmp_path / "small.png"


@pytest.fixture
def editing(tab, small):
    """A tab with `small` open, set to make one fill."""
    tab.set(Number_of_fills=1)
    tab.open(small)
    return tab
