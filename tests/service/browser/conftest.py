"""One service, one proxy and one of each browser for all of these tests.

Tests run in Chromium, and those that use `also_in_firefox` in both. With FACEVOUCH_TEST_FIREFOX=1, all do.
With FACEVOUCH_TEST_SCREENSHOTS=1 each screen is saved in the test's directory (see pytest's `--basetemp`).
"""

import os
from pathlib import Path

import cv2
import pytest

from facevouch.media.source import open_media
from facevouch.service.routes import stream
from facevouch.service.sessions import frames
from tests.service.browser import chromium, firefox
from tests.service.browser.network import Proxy, Site, run_server
from tests.service.browser.page_driver import PORTRAIT, PageDriver
from tests.service.browser.scripted_verifier import ScriptedVerifier
from tests.service.harness import run_service
from tests.support import get_real_video_path, write_video

PROBE = Path(__file__).with_name("probe.js").read_text(encoding="utf-8")


def pytest_generate_tests(metafunc):
    if "browser" in metafunc.fixturenames:
        names = metafunc.fixturenames
        runs_all_in_firefox = os.environ.get("FACEVOUCH_TEST_FIREFOX") and "only_in_chromium" not in names
        runs_in_firefox = "also_in_firefox" in names or runs_all_in_firefox
        metafunc.parametrize("browser", ["chromium", "firefox"] if runs_in_firefox else ["chromium"])


@pytest.fixture
def also_in_firefox():
    """Marks a test to run in Firefox as well."""


@pytest.fixture
def only_in_chromium():
    """Marks a test that needs a method which the Firefox tab lacks."""


@pytest.fixture(scope="package")
def camera_frames():
    # Timing decides which frames are scored, and later ones score about the `screen` head's threshold.
    with open_media(get_real_video_path()) as source:
        images = [cv2.resize(frame, (384, 288)) for frame in source.read(range(54))]
    return images + images[::-1]  # so that the loop has no shot boundary


@pytest.fixture(scope="package")
def chromium_tabs(camera_frames, tmp_path_factory):
    camera = write_video(tmp_path_factory.mktemp("camera") / "a.y4m", camera_frames, 30, "rawvideo")
    with chromium.launch(camera) as new_tab:
        yield new_tab


@pytest.fixture(scope="package")
def firefox_tabs(tmp_path_factory):
    with firefox.launch(tmp_path_factory.mktemp("firefox")) as new_tab:
        yield new_tab


@pytest.fixture(scope="package")
def service():
    scripted_verifier = ScriptedVerifier()
    with (
        run_server(Site()) as site,
        run_service(scripted_verifier, max_upload_mb=1, allow_origin=(site.origin,)) as client,
        run_server(Proxy(client.base_url.port)) as proxy,
    ):
        yield scripted_verifier, client, proxy, site


@pytest.fixture
def scripted_verifier(service):
    return service[0]


@pytest.fixture
def page(browser, service, request, tmp_path, monkeypatch):
    scripted_verifier, client, proxy, site = service
    # A busy test machine must not look like a slow service or a dead connection.
    monkeypatch.setattr(stream, "MAX_PROMPT_LATENCY_SECONDS", 60)
    monkeypatch.setattr(frames, "IDLE_TIMEOUT_SECONDS", 60)
    scripted_verifier.reset()
    tab = request.getfixturevalue(f"{browser}_tabs")()
    tab.preload(PROBE)
    tab.resize(*PORTRAIT)
    tab.allow_camera(True)
    yield PageDriver(tab, client, proxy, site, os.environ.get("FACEVOUCH_TEST_SCREENSHOTS") and tmp_path)
    tab.close()
    proxy.close_streams()
    proxy.reset_faults()
    site.routes.clear()
    scripted_verifier.gate.set()
    scripted_verifier.verdict_gate.set()
