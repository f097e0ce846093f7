"""Each network or service error has an accurate screen, and uses no attempt."""

import pytest

from facevouch.errors import MediaError, StorageError
from facevouch.reasons import Reason
from facevouch.service.routes import stream
from facevouch.service.workers import BusyError
from tests.service.browser.network import STALL

pytestmark = pytest.mark.browser


def test_each_proxy_status_has_its_own_screen(page):
    page.open_page()
    page.proxy.api_fault = 502
    page.tab.reload()
    page.wait_for_screen("gateway")
    screens = {413: "too_large", 429: "busy", 403: "refused", 500: "failed", 503: "unavailable"}
    for page.proxy.api_fault, screen in (
        screens | {504: "no_answer", 200: "gateway", 0: "unreachable"}
    ).items():
        page.press_button()
        assert "Check your connection" not in page.wait_for_screen(screen, "Try again")
        assert page.has_return_link()
    page.proxy.api_fault = STALL
    page.press_button()
    page.wait_for_screen("loading")
    page.fire_timeout(10)
    page.wait_for_screen("no_answer")
    page.proxy.reset_faults()
    page.press_button()
    page.wait_for_screen("start")


def test_blocked_websocket_is_distinguished_from_being_offline(page, also_in_firefox):
    page.open_page()
    page.proxy.upgrade_fault = 404
    page.press_button()
    page.wait_for_screen("no_websocket", "Tries left: 3")
    page.proxy.upgrade_fault = STALL
    page.press_button()
    page.wait_for_screen("capturing")
    page.fire_timeout(10)
    page.wait_for_screen("no_websocket")
    page.proxy.reset_faults()
    page.tab.set_offline(True)
    page.press_button()
    page.wait_for_screen("offline")
    assert page.has_return_link()
    page.tab.set_offline(False)
    page.wait_for_screen("start")


def test_going_offline_ends_the_attempt_before_any_timeout(page, scripted_verifier):
    page.open_page()
    scripted_verifier.set_step("left")
    page.start_capture()
    page.tab.set_offline(True)
    page.wait_for_screen("offline")
    assert not page.is_camera_on()


def test_broken_or_stalled_stream_uses_no_attempt_and_releases_the_lease(page, scripted_verifier):
    page.open_page()
    scripted_verifier.set_step("left")
    page.start_capture()
    page.proxy.close_streams()
    page.wait_for_screen("dropped", "Tries left: 3")
    page.start_capture()
    page.proxy.drops_responses = True
    assert "left" not in page.wait_for_screen("capturing", "One moment")
    page.fire_timeout(6)
    page.wait_for_screen("no_answer", "Tries left: 3")
    page.proxy.reset_faults()
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("site")


def test_lost_retry_and_accept_responses_are_recovered(page, scripted_verifier):
    page.open_page()
    page.start_capture()
    page.drop_final_response(scripted_verifier, lambda: scripted_verifier.set_retry(Reason.NO_MOVE))
    page.fire_timeout(6)
    page.wait_for_screen("retry", "not seen in time", "Tries left: 2")
    page.proxy.reset_faults()
    page.start_capture()
    page.drop_final_response(scripted_verifier, scripted_verifier.set_verdict)
    page.proxy.api_fault = 502
    page.proxy.close_streams()
    page.wait_for_screen("gateway")
    page.proxy.reset_faults()
    page.press_button()
    page.wait_for_screen("site")
    assert page.read_session()["result"]["decision"] == "live"


def test_each_stream_error_has_its_own_screen(page, scripted_verifier, monkeypatch):
    page.open_page()
    errors = {"busy": BusyError(), "unavailable": StorageError("Down."), "frame": MediaError("Bad.")}
    for screen, error in errors.items():
        scripted_verifier.set_error(error)
        page.press_button()
        page.wait_for_screen(screen, "Tries left: 3")
    scripted_verifier.set_step(None, Reason.TOO_DARK)
    page.press_button()
    page.wait_for_screen("capturing", "too dark")
    monkeypatch.setattr(stream, "POSITIONING_TIMEOUT_SECONDS", 0)
    page.wait_for_screen("timeout", "too dark", "Tries left: 3")


def test_page_waits_for_an_attempt_in_progress_elsewhere(page):
    page.open_page(language="de")
    with page.client.open_stream({"Authorization": page.token}):
        page.press_button()
        page.wait_for_screen("in_use")
        assert page.run("tracks") == []
        page.tab.reload()
        page.wait_for_screen("in_use", "läuft schon woanders")
    page.wait_for_screen("start")
