"""What the page says when a session's attempts, time or person are gone, or the person is locked."""

import time

import pytest

from facevouch.reasons import Reason
from facevouch.storage.session_state import FREE_INTERRUPTIONS
from tests.service.fakes import PHOTO
from tests.service.harness import run_service

pytestmark = pytest.mark.browser

WARNING = "each interrupted check uses one try"


def test_interruptions_use_attempts_only_after_a_warning(page, scripted_verifier):
    page.open_page()
    for count in range(1, FREE_INTERRUPTIONS + 2):
        scripted_verifier.set_step("left")
        page.start_capture()
        scripted_verifier.set_retry(Reason.TOO_FEW_FRAMES)
        text = page.wait_for_screen("slow", f"Tries left: {3 if count <= FREE_INTERRUPTIONS else 2}")
        assert (WARNING in text) == (count >= FREE_INTERRUPTIONS)
    assert [entry["reason"] for entry in page.read_session()["guidance"]] == ["too_few_frames"]


def test_attempt_that_outlasts_the_token_offers_no_retry(page, scripted_verifier):
    session_seconds = 8
    with run_service(scripted_verifier, session_seconds=session_seconds) as page.client:
        page.tab.navigate(
            f"{page.client.base_url.join('/capture')}"
        )  # loads the browser before the clock runs
        page.create_link()
        deadline = time.monotonic() + session_seconds
        page.tab.navigate(f"{page.client.base_url.join('/capture')}#{page.token}")
        page.wait_for_screen("start")
        page.start_capture()
        time.sleep(max(deadline - time.monotonic(), 0) + 0.1)
        scripted_verifier.set_retry(Reason.NO_MOVE)
        assert "Try again" not in page.wait_for_screen("expired")


def test_camera_stays_off_for_a_removed_person(page):
    page.client.put("/v1/people/leaver", files={"photos": PHOTO}).raise_for_status()
    page.open_page(person="leaver")
    page.client.delete("/v1/people/leaver").raise_for_status()
    page.press_button()
    page.wait_for_screen("expired")
    assert page.run("tracks") == []


def test_locked_subject_is_told_how_long_to_wait_until_unlocked(page, scripted_verifier):
    _, other_token_headers = page.client.create_session(subject="guesser")
    page.open_page(subject="guesser")
    for _ in range(3):
        scripted_verifier.set_retry(Reason.WRONG_MOVE)
        page.client.capture(other_token_headers, 200)
    for expected_screen in ("retry", "locked"):
        scripted_verifier.set_retry(Reason.WRONG_MOVE)
        page.press_button()
        page.wait_for_screen(expected_screen)
    assert "Try again" not in page.wait_for_screen("locked", "You can try again in")
    page.client.delete("/v1/locks/guesser").raise_for_status()
    page.fire_timeout(10.7)
    page.wait_for_screen("retry", "Tries left: 1")
