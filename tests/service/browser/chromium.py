"""Chromium through Playwright, with a video file as its camera."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import Error, sync_playwright


@contextmanager
def launch(camera):
    """Yield a function that opens a tab with a profile of its own."""
    path = shutil.which("chromium")
    assert path, "Chromium is not on PATH."
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera}",
        "--deny-permission-prompts",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        yield lambda: Tab(browser.new_context().new_page())


class Tab:
    def __init__(self, page):
        self.page = page

    def close(self):
        self.page.context.close()

    def preload(self, script):
        self.page.context.add_init_script(script)

    def navigate(self, url):
        self.page.goto(url)

    def reload(self):
        self.page.reload()

    def run(self, expression, in_frame=False):
        try:
            return self.page.frames[-1 if in_frame else 0].evaluate(expression)
        except Error as error:
            raise RuntimeError(error.message) from None

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def choose_files(self, selector, paths):
        self.page.set_input_files(selector, paths)

    def drop_paths(self, paths):
        """Drop the files or directories at `paths` on the page, as the operating system would."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
        for event_type in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": event_type, "x": 20, "y": 20, "data": data})

    def set_colour_scheme(self, scheme):
        self.page.emulate_media(color_scheme=scheme, reduced_motion="reduce")

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def screenshot(self):
        return self.page.screenshot()

    def allow_camera(self, is_allowed):
        self.page.context.clear_permissions()
        if is_allowed:
            self.page.context.grant_permissions(["camera"])

    def set_offline(self, is_offline):
        self.page.context.set_offline(is_offline)
