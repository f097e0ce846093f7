"""The capture page from the link to the verdict: what it sends and what it displays."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from facevouch.reasons import Reason
from tests.service.browser.page_driver import LANDSCAPE, PORTRAIT
from tests.service.fakes import ATTACK, PHOTO
from tests.service.harness import run_service, wait_until
from tests.support import get_real_video_path

pytestmark = pytest.mark.browser


def test_camera_stream_is_accepted_by_the_real_models(
    page, verifier, browser, camera_frames, also_in_firefox
):
    with run_service(verifier, session_tries=10) as page.client:
        session = page.client.post(
            "/v1/sessions?challenge=false",
            files={"reference": verifier.enroll(get_real_video_path()).to_bytes()},
        ).json()
        origin, page.session = str(page.client.base_url).rstrip("/"), f"/v1/sessions/{session['id']}"
        page.tab.navigate(origin + session["capture_url"])
        page.wait_for_screen("start_still")
        if browser == "firefox":  # its fake camera plays no file
            page.set_camera_frames(camera_frames)
        for _ in range(10):  # a busy machine sends too few frames
            page.start_capture()
            if (
                page.wait_for("getElement().screen", lambda now: now not in ("capturing", "checking"))
                == "decided"
            ):
                break
        page.wait_for_screen("decided")
        assert page.read_session()["result"]["decision"] == "accept"


def test_arrow_follows_the_prompt_and_the_end_redirects_to_the_site(page, scripted_verifier, also_in_firefox):
    page.open_page(PHOTO)
    page.tab.press("Tab", "Enter")
    scripted_verifier.set_step(None, Reason.FACE_TOO_SMALL)
    page.wait_for_screen("capturing", "Put your face in the oval", "Move closer")
    directions = {"left": [-1, 0], "right": [1, 0], "up": [0, -1], "down": [0, 1]}
    for done, (prompt, direction) in enumerate(directions.items()):
        scripted_verifier.set_step(prompt, progress=done / 4, completed_moves=done, total_moves=4)
        assert "Move closer" not in page.wait_for_screen("capturing", f"your head {prompt}")
        arrow, oval = page.get_box("#arrow"), page.get_box("#oval")
        offset = [arrow[a] + arrow[b] - oval[a] - oval[b] for a, b in (("left", "right"), ("top", "bottom"))]
        assert np.sign(np.round(offset, -1)).tolist() == direction
        assert (
            np.abs(offset).max() / 2 - arrow["width"] / 2 >= oval["width" if direction[0] else "height"] / 2
        )
        assert page.run("query('#ticks').ariaLabel") == f"{done} of 4 moves done"
        assert page.run("query('#ticks').querySelectorAll('.done').length") == done
        tip = (
            "new DOMPoint(-1, 0, 0, 0).matrixTransform(DOMMatrix.fromMatrix(query('#arrow').getScreenCTM()))"
        )
        assert page.run(f"[{tip}.x, {tip}.y].map(Math.round).map(Math.sign)") == direction
        assert page.run("query('progress').value") == done / 4
    scripted_verifier.set_verdict()
    page.wait_for_screen("site")
    assert page.run("location.href") == page.return_url
    assert page.read_session()["result"]["decision"] == "accept"


@pytest.mark.parametrize(("camera", "sent"), [((1280, 720), (640, 360)), ((480, 640), (480, 640))])
def test_preview_mirrors_the_whole_sent_frame(page, scripted_verifier, camera, sent):
    image = np.zeros((*camera[::-1], 3), np.uint8)
    image[:, : camera[0] // 10] = 255  # a narrow stripe, which any crop would lose
    page.open_page()
    page.set_camera_frames([image])
    page.start_capture()
    frame = Image.open(BytesIO(scripted_verifier.frames[-1][1]))
    assert (frame.format, frame.size) == ("JPEG", sent)
    assert np.asarray(frame)[:, :40].min() > 200
    for size in (PORTRAIT, LANDSCAPE):
        page.tab.resize(*size)
        box = page.get_box("video")
        assert box["width"] / box["height"] == pytest.approx(camera[0] / camera[1], rel=0.01)
        screen = Image.open(BytesIO(page.tab.screenshot())).convert("L")
        row = [
            screen.getpixel((box["x"] + at * box["width"], box["y"] + box["height"] / 2))
            for at in (0.05, 0.95)
        ]
        assert row[0] < 30 < 120 < row[1]


def test_frames_are_rate_limited_fresh_and_at_most_two_in_flight(page, scripted_verifier):
    page.open_page()
    page.set_camera_frames([np.full((48, 64, 3), level, np.uint8) for level in range(0, 256, 2)])
    start_time = page.run("performance.now()")
    page.start_capture()
    wait_until(lambda: len(scripted_verifier.frames) >= 10)
    sent, now = page.run("[framesSent, performance.now()]")
    assert sent <= (now - start_time) / 100 + 2

    scripted_verifier.gate.clear()
    wait_until(lambda: scripted_verifier.is_blocked)
    page.wait_for(f"framesSent > {len(scripted_verifier.frames)}")
    page.wait_for_screen("capturing", "One moment")
    assert page.run("framesSent") == len(scripted_verifier.frames) + 1  # one in progress, one queued
    page.run("isCameraRunning = false")
    page.run("new Promise((resolve) => setTimeout(resolve, 300))")
    scripted_verifier.gate.set()
    before = page.run("framesSent")
    page.run("new Promise((resolve) => setTimeout(resolve, 600))")
    assert page.run("framesSent") <= before + 1  # one frame may have been in flight
    page.fire_timeout(4)
    page.wait_for_screen("camera_silent", "Tries left: 3")


def test_slow_device_uses_no_attempt_and_user_errors_do(page, scripted_verifier):
    page.open_page()
    scripted_verifier.set_retry(Reason.TOO_FEW_FRAMES, Reason.NO_MOVE)
    page.press_button()
    assert "move" not in page.wait_for_screen("slow", "You did nothing wrong", "Tries left: 3")
    for left in (2, 1):
        scripted_verifier.set_retry(Reason.WRONG_MOVE)
        page.tab.press("Enter")  # the button has kept the focus
        page.wait_for_screen("retry", "moved another way", f"Tries left: {left}")
    assert not page.is_camera_on()
    page.tab.reload()
    page.wait_for_screen("retry", "moved another way", "Tries left: 1")
    scripted_verifier.set_retry(Reason.NO_MOVE)
    page.press_button()
    page.wait_for_screen("exhausted")
    page.run("new Promise((resolve) => setTimeout(resolve, 1700))")  # exceeds the redirect delay
    page.wait_for_screen("exhausted", "No tries are left", "not seen in time")
    page.tab.press("Tab", "Enter")
    page.wait_for_screen("site")


def test_start_screen_shows_the_moves_the_return_to_the_centre_and_the_use_of_the_images(page):
    page.open_page()
    page.wait_for_screen("start", "Face the camera after each turn", "No video is stored")
    assert page.run("query('#steps').querySelectorAll('svg').length") == 3


def test_attempt_without_a_challenge_asks_for_a_blink(page, scripted_verifier):
    page.open_page(challenge=False)
    page.wait_for_screen("start_still", "Blink a few times")
    scripted_verifier.set_step("centre", Reason.BLINK_OR_SPEAK)
    page.press_button()
    assert "Look straight" not in page.wait_for_screen("capturing", "Blink, or say a few words")


def test_oval_shows_the_fit_and_the_hint_is_beside_the_prompt(page, scripted_verifier):
    page.open_page()
    page.start_capture()
    fits = {"absent": Reason.NO_FACE, "far": Reason.FACE_TOO_SMALL, "good": Reason.HOLD_STILL}
    colours = set()
    for fit, reason in fits.items():
        scripted_verifier.set_step(None, reason)
        page.wait_for(f"query('#frame').dataset.fit === {fit!r}")
        colours.add(page.run("getComputedStyle(query('#oval')).borderColor"))
    assert len(colours) == len(fits)
    assert 0 <= page.get_box("#text")["top"] - page.get_box("#title")["bottom"] <= 8

    scripted_verifier.set_step("centre", completed_moves=1, total_moves=4)
    page.wait_for("query('#badge').checkVisibility()")
    scripted_verifier.set_step("up", completed_moves=1, total_moves=4)
    page.wait_for("!query('#badge').checkVisibility()")


def test_camera_is_off_and_the_prompt_is_gone_while_the_verdict_is_computed(page, scripted_verifier):
    page.open_page(return_url=None)
    scripted_verifier.set_step("left")
    page.start_capture()
    scripted_verifier.verdict_gate.clear()
    scripted_verifier.set_verdict()
    assert "left" not in page.wait_for_screen("checking")
    assert not page.is_camera_on()
    page.run("fireTimeouts(4)")  # the stopped camera's frame timeout is no error now
    scripted_verifier.verdict_gate.set()
    page.wait_for_screen("decided")
    assert page.get_events("error") == []


def test_second_enter_on_start_does_not_stop_the_attempt(page):
    page.open_page()
    page.press_button()
    page.tab.press("Enter")
    page.wait_for_screen("capturing")
    page.tab.press("Enter")
    frame_count = page.run("framesSent")
    page.wait_for(f"framesSent > {frame_count + 2}")
    assert page.get_events("error") == []
    page.tab.press("Tab", "Enter")
    page.wait_for_screen("stopped")


def test_mirrored_camera_is_named_and_can_be_corrected(page, scripted_verifier):
    page.open_page()
    scripted_verifier.set_retry(Reason.WRONG_MOVE, Reason.MIRRORED_CAMERA)
    page.press_button()
    assert "another way" not in page.wait_for_screen("retry", "your camera swaps left and right")
    assert not scripted_verifier.mirrored
    page.run("query('#mirrored').click()")
    page.start_capture()
    assert scripted_verifier.mirrored
    assert page.run("getComputedStyle(query('video')).scale") == "none"


def test_session_option_for_a_mirrored_camera(page, scripted_verifier):
    page.open_page(mirrored=True)
    page.start_capture()
    assert scripted_verifier.mirrored


def test_reject_shows_the_same_screen_as_accept(page, scripted_verifier):
    page.open_page(PHOTO, return_url=None)
    scripted_verifier.set_verdict(ATTACK)
    page.press_button()
    page.wait_for_screen("decided", "Thank you")
    assert page.read_session()["result"]["decision"] == "reject"


def test_hints_are_debounced_and_live_regions_receive_only_changes(page, scripted_verifier):
    page.open_page()
    changes = """import("./static/component/hints.js").then(({ HintDebouncer }) => %s.map((reasons) => {
        const hints = new HintDebouncer();
        const shown = reasons.map((reason, step) => hints.update(reason, 100 * step));
        return [...shown.entries()].filter(([step, reason]) => reason !== (shown[step - 1] ?? null));
    }))"""
    blip, alternating, resolved = [0, 0, "a", 0, 0] * 9, ["a", "b"] * 30, ["a"] * 5 + [0] * 40
    scripts = str([blip, alternating, resolved]).replace("0", "null")
    assert page.run(changes % scripts) == [[], [[4, "a"]], [[2, "a"], [22, None]]]

    scripted_verifier.set_step("centre", Reason.TOO_DARK)
    page.press_button()
    page.wait_for_screen("capturing", "too dark")
    page.run("""(announced = [], ["[aria-live=assertive]", "[role=status]"].map(query).forEach(
        (it) => new MutationObserver(() => announced.push(it.textContent)).observe(it, { childList: true })
    ))""")
    seen = len(scripted_verifier.frames)
    wait_until(lambda: len(scripted_verifier.frames) > seen + 3)
    scripted_verifier.set_step("left")
    page.wait_for_screen("capturing", "left")
    # "One moment…" appears only if this machine stalls.
    announced = page.run("announced")
    assert "One moment…" in announced or [text for text in announced if text] == ["Turn your head left"]
