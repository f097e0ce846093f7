"""Render page.jpg, four screenshots of the capture page: python docs/render_page_screenshots.py

The page is the real one, in Chromium. Its camera shows a drawn figure, and its prompts are scripted.
"""

import json
import mimetypes
import shutil
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

from PIL import Image, ImageDraw
from playwright.sync_api import Browser, Page, Route, WebSocketRoute, sync_playwright

from facevouch.service.page_assets import load_page_assets
from facevouch.service.settings import ServiceSettings

SERVICE = Path(__file__).parent.parent / "src" / "facevouch" / "service"
SCREEN, SCALE, GAP = (340, 620), 1.25, 24
STATE = {"status": "pending", "tries_left": 3, "guidance": [], "challenge": True}
CAMERA = """navigator.mediaDevices.getUserMedia = async () => {
    const image = Object.assign(new Image(), { src: "data:image/png;base64,%s" });
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"), { width: 480, height: 640 });
    setInterval(() => canvas.getContext("2d").drawImage(image, 0, 0, 480, 640), 50);
    return canvas.captureStream();
}"""


def draw_figure(size: float = 1, dx: int = 0, dy: int = 0) -> bytes:
    """Return an unmirrored PNG of a head scaled by `size`, with its features offset by `dx`, `dy` pixels."""
    image = Image.new("RGB", (960, 1280), "#cfdbe6")
    draw = ImageDraw.Draw(image)

    def to_box(x: float, y: float, half_width: float, half_height: float) -> list[float]:
        corners = (x - half_width, y - half_height, x + half_width, y + half_height)
        return [centre + size * offset for centre, offset in zip((480, 640, 480, 640), corners, strict=True)]

    draw.rounded_rectangle(to_box(0, 1330, 390, 1000), 240 * size, "#35707f")
    draw.ellipse(to_box(0, 270, 90, 130), "#b97f58")
    draw.ellipse(to_box(0, -40, 220, 250), "#3b2a26")
    draw.ellipse(to_box(dx / 3, 35 + dy / 3, 188, 235), "#d39a70")
    for side in (-70, 70):
        draw.ellipse(to_box(side + dx, dy - 10, 17, 21), "#3b2a26")
    draw.arc(to_box(dx * 1.15, dy + 45, 26, 30), 30, 150, "#a66c48", round(10 * size))
    draw.arc(to_box(dx, dy + 105, 66, 48), 25, 155, "#7c3b32", round(13 * size))
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()


def serve_route(route: Route) -> None:
    path = urlsplit(route.request.url).path.lstrip("/")
    if path == "v1/capture":
        route.fulfill(json=STATE)
    elif path == "component/config.js":
        route.fulfill(body=load_page_assets(ServiceSettings()).config_script, content_type="text/javascript")
    else:
        file = SERVICE / ("pages/capture.html" if path == "capture" else path)
        route.fulfill(path=file, content_type=mimetypes.guess_type(file)[0])


def open_page(browser: Browser, camera: bytes = b"", step: str = "", **options: str) -> Page:
    """Open the start screen. With a `step`, start an attempt in which it is the response to every frame."""

    def handle_socket(socket: WebSocketRoute) -> None:
        socket.on_message(lambda sent: socket.send('{"type": "ready"}' if isinstance(sent, str) else step))

    viewport = {"width": SCREEN[0], "height": SCREEN[1]}
    page = browser.new_page(viewport=viewport, device_scale_factor=SCALE, reduced_motion="reduce", **options)
    page.add_init_script(CAMERA % b64encode(camera).decode())
    page.route("**", serve_route)
    page.route_web_socket("**", handle_socket)
    page.goto("https://face.example/capture#token")
    page.wait_for_selector("#action")
    if step:
        page.click("#action")
        page.wait_for_selector("[data-fit=good], [data-fit=far]")
    return page


def take_screenshot(page: Page) -> Image.Image:
    with page:
        return Image.open(BytesIO(page.screenshot()))


def encode_step(prompt: str | None, progress: float, completed_moves: int, *reasons: str) -> str:
    moves = {"completed_moves": completed_moves, "total_moves": 4 if prompt else 0}
    guidance = [{"reason": reason} for reason in reasons]
    return json.dumps({"type": "step", "prompt": prompt, "progress": progress, "guidance": guidance} | moves)


def render_montage(browser: Browser) -> Image.Image:
    scenes = [
        ((), {}),
        ((draw_figure(size=0.5), encode_step(None, 0, 0, "face_too_small")), {}),
        ((draw_figure(dx=62), encode_step("left", 0.375, 1)), {}),
        ((draw_figure(), encode_step("centre", 0.75, 3)), {"locale": "es", "color_scheme": "dark"}),
    ]
    screens = [take_screenshot(open_page(browser, *arguments, **options)) for arguments, options in scenes]
    width, height = screens[0].size
    montage = Image.new("RGB", (GAP + len(screens) * (width + GAP), height + 2 * GAP), "#dde2ea")
    corners = Image.new("L", (width, height))
    ImageDraw.Draw(corners).rounded_rectangle((0, 0, width, height), 28, 255)
    for index, screen in enumerate(screens):
        montage.paste(screen, (GAP + index * (width + GAP), GAP), corners)
    return montage


if __name__ == "__main__":
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        render_montage(chromium).save(Path(__file__).with_name("page.jpg"), quality=82)
