"""Each camera error has its own screen, with a return link and a retry button, and uses no attempt."""

import pytest

from tests.service.browser.page_driver import APP_LINK

pytestmark = pytest.mark.browser

REJECT_CAMERA = "void (camera = () => Promise.reject(new DOMException('', '{}')))"
TWO_CAMERAS = """
window.requestedIds = [];
window.camera = ({ video }) => {
    requestedIds.push(video.deviceId?.exact ?? null);
    return MediaDevices.prototype.getUserMedia.call(navigator.mediaDevices, { video: true });
};
MediaDevices.prototype.enumerateDevices = async () =>
    ["Front", "Side"].map((label) => ({ kind: "videoinput", label, deviceId: label }));
"""


@pytest.fixture(autouse=True)
def _use_app_link(page):
    page.return_url = APP_LINK  # so that the final screen does not redirect


def assert_error_screen(page, screen):
    page.wait_for_screen(screen, "Try again")
    assert page.has_return_link()
    assert not page.is_camera_on()


def assert_passes_with_all_attempts_left(page, scripted_verifier):
    assert page.read_session()["tries_left"] == 3
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("decided")


def test_camera_denied_missing_busy_or_unanswered(page, scripted_verifier, also_in_firefox):
    page.tab.allow_camera(False)
    page.open_page()
    page.press_button()
    assert_error_screen(page, "camera_denied")
    assert page.run("query('#steps').children.length") == 3
    page.wait_for_screen("camera_denied", "icon beside", "Use a phone")
    page.tab.allow_camera(True)
    for error, screen in (("NotFoundError", "missing"), ("NotReadableError", "busy"), ("OddError", "failed")):
        page.run(REJECT_CAMERA.format(error))
        page.press_button()
        assert_error_screen(page, f"camera_{screen}")

    page.run("void (camera = () => new Promise((resolve) => (allow = resolve)))")
    page.press_button()
    page.wait_for_screen("asking", "Go back")
    page.fire_timeout(60)
    assert_error_screen(page, "camera_unanswered")
    page.run("(camera = null, navigator.mediaDevices.getUserMedia({ video: true }).then(allow))")
    page.wait_for("tracks.every((track) => track.readyState === 'ended')")  # granted after the timeout
    assert_passes_with_all_attempts_left(page, scripted_verifier)


def test_camera_silent_or_stopped_and_page_hidden_or_stopped(page, scripted_verifier):
    page.open_page()
    page.run("void (blank = document.createElement('canvas')).getContext('2d')")
    page.run("void (camera = () => blank.captureStream(0))")
    page.press_button()
    page.wait_for_screen("capturing")
    page.wait_for("fireTimeouts(12) + fireTimeouts(4)")
    assert_error_screen(page, "camera_silent")
    page.run("camera = null")

    page.start_capture()
    page.run("tracks.at(-1).dispatchEvent(new Event('ended'))")
    assert_error_screen(page, "camera_stopped")

    page.start_capture()
    page.run("void Object.defineProperty(document, 'hidden', { value: true })")
    page.run("document.dispatchEvent(new Event('visibilitychange'))")
    assert_error_screen(page, "hidden")

    page.start_capture()
    page.press_button("#stop")
    assert_error_screen(page, "stopped")
    assert_passes_with_all_attempts_left(page, scripted_verifier)


def test_camera_picker_restarts_the_attempt_with_the_selected_camera(page, scripted_verifier):
    page.tab.preload(TWO_CAMERAS)
    page.open_page()
    page.start_capture()
    assert page.wait_for("query('#cameras').checkVisibility() && query('#cameras').innerText").split() == [
        "Front",
        "Side",
    ]
    page.run("query('#cameras').focus()")
    page.tab.press("ArrowDown")
    page.wait_for("requestedIds.length === 2 && tracks.length === 2")
    assert page.run("requestedIds") == [None, "Side"]
    assert page.run("tracks.map((track) => track.readyState)") == ["ended", "live"]
    scripted_verifier.set_verdict()
    page.wait_for_screen("decided")
    assert page.read_session()["tries_left"] == 2


def test_webview_that_requires_a_tap_to_play_video(page, scripted_verifier):
    page.open_page()
    # `window.event` is not set in a shadow tree, so the phases of the click set a flag.
    page.run("[true, false].forEach((phase) => addEventListener('click', () => (isInClick = phase), phase))")
    page.run("""void (query("video").play = function () {
        if (window.isInClick) return HTMLMediaElement.prototype.play.call(this);
        return Promise.reject(new DOMException("", "NotAllowedError"));
    })""")
    page.press_button()
    page.wait_for_screen("tap")
    assert_passes_with_all_attempts_left(page, scripted_verifier)


def test_iframe_without_camera_permission_is_distinguished_from_a_denial(page, also_in_firefox):
    page.open_in_iframe(allow="fullscreen")
    page.press_button()
    assert_error_screen(page, "camera_not_passed")
    page.tab.allow_camera(False)
    page.open_in_iframe()
    page.press_button()
    assert_error_screen(page, "camera_denied")


def test_missing_media_devices_and_insecure_context(page):
    page.open_page()
    page.run("delete Navigator.prototype.mediaDevices")
    page.press_button()
    assert_error_screen(page, "old_browser")
    page.run("void Object.defineProperty(window, 'isSecureContext', { value: false })")
    page.press_button()
    assert_error_screen(page, "insecure")
