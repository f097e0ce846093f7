"""Every final screen has a return link, and the embedding site receives the correct status."""

import cv2
import numpy as np
import pytest

from tests.service.browser.page_driver import APP_LINK

pytestmark = pytest.mark.browser


def test_app_link_requires_a_tap_and_survives_reload_and_delete(page, scripted_verifier):
    page.return_url = APP_LINK
    page.open_page()
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("decided")
    assert page.has_return_link()
    assert not page.is_camera_on()
    page.client.delete(page.session).raise_for_status()
    page.tab.reload()
    page.wait_for_screen("used")
    assert page.has_return_link()


def test_expired_link_offers_the_return_url_before_and_after_loading(page):
    page.open_page()
    page.client.delete(page.session).raise_for_status()
    page.press_button()
    page.wait_for_screen("expired")
    page.press_button("#back")
    page.wait_for_screen("site")
    page.tab.navigate(page.link)
    page.wait_for_screen("expired")
    assert page.has_return_link()


def test_unknown_link_navigates_back_in_history(page):
    link = page.create_link()
    page.tab.navigate(page.return_url)
    page.tab.navigate(link[:-1] + "€")
    page.wait_for_screen("unknown")
    page.press_button("#back")
    page.wait_for_screen("site")


def test_parent_receives_decided_even_if_the_response_was_lost(page, scripted_verifier, also_in_firefox):
    page.open_in_iframe(return_url=None)
    page.start_capture()
    page.drop_final_response(scripted_verifier, scripted_verifier.set_verdict)
    page.proxy.close_streams()
    page.wait_for_screen("decided")
    page.is_in_frame = False
    assert page.wait_for("receivedMessages") == [{"facevouch": "decided"}]


def test_opener_receives_the_final_status(page):
    link = page.create_link()
    page.client.delete(page.session).raise_for_status()
    page.tab.navigate(page.return_url)
    page.run(f"void (onkeydown = () => open({link!r}))")
    page.tab.press("Enter")
    assert page.wait_for("receivedMessages") == [{"facevouch": "expired"}]


def test_screen_without_a_return_link_does_not_say_go_back(page):
    page.open_in_iframe(return_url=None)
    page.client.delete(page.session).raise_for_status()
    page.press_button()
    assert "back" not in page.wait_for_screen("expired")


def scan_qr_code(page):
    page.press_button("#secondary")
    page.wait_for_screen("handoff", "works only on this computer")
    screenshot = cv2.imdecode(np.frombuffer(page.tab.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    return cv2.QRCodeDetector().detectAndDecode(cv2.resize(screenshot, None, fx=2, fy=2))[0]


def test_page_with_the_qr_code_returns_to_the_site_when_the_phone_has_finished(page, scripted_verifier):
    page.open_page()
    assert scan_qr_code(page) == f"{page.service_url}/capture?handoff#{page.token}"
    with page.client.open_stream({"Authorization": page.token}) as stream:
        page.wait_for_screen("handoff", "running on your phone")
        scripted_verifier.set_verdict()
        stream.send_frames(200)
    page.wait_for_screen("site")
    assert page.run("location.href") == page.return_url


def test_phone_leaves_the_return_to_the_page_with_the_qr_code(page, scripted_verifier):
    page.tab.navigate(page.create_link().replace("#", "?handoff#"))
    assert "Use a phone" not in page.wait_for_screen("start")
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("decided", "where you scanned the code")
    assert not page.run("query('#back').checkVisibility() || history.state")
