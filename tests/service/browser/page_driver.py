"""Drives a page with the keyboard alone, in the viewport of a small phone."""

import json
import time
from base64 import b64encode
from contextlib import suppress

import cv2

from tests.service.browser.network import PREFIX
from tests.service.harness import wait_until

PORTRAIT, LANDSCAPE = (320, 568), (568, 320)
APP_LINK = "bank://signed-in?step=2"


class PageDriver:
    def __init__(self, tab, client, proxy, site, screenshot_directory):
        self.tab, self.client, self.proxy, self.site, self._screenshot_directory = (
            tab,
            client,
            proxy,
            site,
            screenshot_directory,
        )
        self.return_url = f"{site.origin}/back"
        self.is_in_frame = False

    def run(self, expression):
        return self.tab.run(expression, self.is_in_frame)

    def wait_for(self, expression, predicate=bool):
        deadline, value = time.monotonic() + 60, None
        while time.monotonic() < deadline:
            with suppress(RuntimeError):  # the page is navigating
                if predicate(value := self.run(expression)):
                    return value
            time.sleep(0.03)
        raise AssertionError(f"{expression} is still {value!r}")

    def wait_for_screen(self, state, *texts):
        """Wait for a screen, and return all its text."""
        _, page_text = self.wait_for(
            "readScreen()",
            lambda actual: actual[0] == state and all(text in actual[1] for text in texts),
        )
        assert self.run("document.documentElement.scrollWidth <= innerWidth")
        assert self.run("pageErrors") == []
        if self._screenshot_directory:
            (self._screenshot_directory / f"{time.monotonic():.2f}-{state}.png").write_bytes(
                self.tab.screenshot()
            )
        return page_text

    def press_button(self, selector="#action"):
        focus = f"(it => (it.focus(), it === it.getRootNode().activeElement))(query({selector!r}))"
        self.wait_for(focus)
        self.tab.press("Enter")

    def create_link(self, reference=None, **parameters):
        parameters = {"return_url": self.return_url} | parameters
        query = {name: value for name, value in parameters.items() if value is not None}
        self.session, token_headers = self.client.create_session(reference, **query)
        self.link = f"{self.service_url}/capture#{token_headers['Authorization'].split()[1]}"
        return self.link

    @property
    def service_url(self):
        return f"{self.proxy.origin}{PREFIX}"

    @property
    def token(self):
        return self.link.partition("#")[2]

    def open_page(self, reference=None, **parameters):
        self.tab.navigate(self.create_link(reference, **parameters))
        self.wait_for_screen("start" if parameters.get("challenge", True) else "start_still")

    def open_in_iframe(self, allow="camera", **parameters):
        link = self.create_link(**parameters).replace("#", "%23")
        self.tab.navigate(f"{self.site.origin}/?src={link}&allow={allow}")
        self.is_in_frame = True
        self.wait_for_screen("start")

    def start_capture(self):
        """Press the button, and wait until the service has responded to frames."""
        before = self.run("framesSent")
        self.press_button()
        self.wait_for("framesSent", lambda count: count > before + 2)

    def fire_timeout(self, seconds):
        """Fire the page's pending timeout of `seconds`."""
        self.wait_for(f"fireTimeouts({seconds})")

    def set_camera_frames(self, frames):
        """Replace the camera with a loop of the RGB `frames`."""
        files = (cv2.imencode(".jpg", frame[..., ::-1])[1] for frame in frames)
        urls = [f"data:image/jpeg;base64,{b64encode(file).decode()}" for file in files]
        self.run(f"setCameraFrames({json.dumps(urls)})")

    def has_return_link(self):
        link = self.run("(it => it.checkVisibility() && it.href)(query('#back'))")
        return link == self.return_url

    def get_box(self, selector):
        return self.run(f"query({selector!r}).getBoundingClientRect().toJSON()")

    def get_events(self, event_type):
        """Return the detail of each `facevouch-<event_type>` event so far."""
        return [detail for actual_type, detail in self.run("events") if actual_type == event_type]

    def is_camera_on(self):
        return self.run("tracks.some((track) => track.readyState === 'live')")

    def read_session(self):
        """Return the session as the backend reads it."""
        return self.client.get(self.session).json()

    def drop_final_response(self, scripted_verifier, end_attempt):
        """Let the service end the attempt with `end_attempt`, and drop its response."""
        before = self.read_session()
        scripted_verifier.gate.clear()
        wait_until(lambda: scripted_verifier.is_blocked)
        self.proxy.drops_responses = True
        end_attempt()
        scripted_verifier.gate.set()
        wait_until(lambda: self.read_session() != before)
