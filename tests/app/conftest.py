import os
import shutil

import pytest
from app.driver import APP, Tab, chromium, free_port, running
from tiny_stable_diffusion import tiny_stable_diffusion


@pytest.fixture(scope="package")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server_files(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="package")
def url(server_files):
    """`nuwa-lip app` with the starter. It must leave no file behind."""
    # Gradio's switch for tests makes it forget a closed tab after a second, and not after an hour.
    command = ["-m", "nuwa_lip_diffusers.app", "--port", str(free_port())]
    with running(command, server_files, GRADIO_IS_E2E_TEST="1") as url:
        yield url
    assert not list(server_files.glob("nuwa-lip-*"))


@pytest.fixture
def space_url(tmp_path, tiny_folder, letter_tokenizer):
    """Two tiny models, started as a Space starts them: a copied app.py, set up by the environment alone."""
    tiny_stable_diffusion(letter_tokenizer).save_pretrained(tmp_path / "diffusion")
    options, port = f"--model '{tiny_folder}' --model '{tmp_path / 'diffusion'}'", str(free_port())
    script = shutil.copy(APP / "__main__.py", tmp_path / "app.py")
    with running([script], tmp_path, NUWA_LIP_APP_OPTIONS=options, GRADIO_SERVER_PORT=port) as url:
        assert port in url
        yield url


@pytest.fixture
def new_tab(browser):
    """Whatever a test does, the page may load nothing from another host and its scripts may not fail."""
    tabs = []

    def new_tab(url):
        tabs.append((Tab(browser, url), url))
        return tabs[-1][0]

    yield new_tab
    for tab, url in tabs:
        tab.page.close()
        assert [request for request in tab.requests if not request.startswith((url, "data:", "blob:"))] == []
        assert tab.script_errors == []


@pytest.fixture
def tab(new_tab, url):
    return new_tab(url)
