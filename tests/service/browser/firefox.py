"""Debian's Firefox through WebDriver BiDi, with the tab of `chromium.py`. Playwright needs its own build."""

import json
import shutil
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.service.harness import wait_until

_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "media.devices.unfocused.enabled": True,
    "network.dns.disabled": True,
    "network.websocket.delay-failed-reconnects": False,
}
_KEYS = {"Enter": "\ue006", "Tab": "\ue004", "Escape": "\ue00c", "ArrowDown": "\ue015"}


@contextmanager
def launch(profile):
    """Yield a function that opens a tab with cookies and permissions of its own."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "Firefox is not on PATH."
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: address.exists() and address.stat().st_size)
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address.read_text()))
            with connect(url, proxy=None, max_size=None, ping_interval=None, open_timeout=60) as socket:
                call = _create_command_sender(socket)
                call("session.new", capabilities={})
                yield lambda: Tab(call)
        finally:
            process.terminate()


def _create_command_sender(socket):
    command_ids = count()

    def call(method, **params):
        socket.send(json.dumps({"id": next(command_ids), "method": method, "params": params}))
        response = json.loads(socket.recv(timeout=60))
        if response["type"] == "error":
            raise RuntimeError(f"{method}: {response['message']}")
        return response["result"]

    return call


class Tab:
    def __init__(self, call):
        self._call = call
        self._user = call("browser.createUserContext")["userContext"]
        self._context = call("browsingContext.create", type="tab", userContext=self._user)["context"]

    def _call_in_context(self, method, **params):
        return self._call(method, context=self._context, **params)

    def close(self):
        self._call("browser.removeUserContext", userContext=self._user)

    def preload(self, script):
        self._call(
            "script.addPreloadScript", functionDeclaration=f"() => {{{script}}}", userContexts=[self._user]
        )

    def navigate(self, url):
        self._call_in_context("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._call_in_context("browsingContext.reload", wait="complete")

    def _evaluate(self, expression, context):
        response = self._call(
            "script.evaluate", expression=expression, target={"context": context}, awaitPromise=True
        )
        if response["type"] == "exception":
            raise RuntimeError(response["exceptionDetails"]["text"])
        return response["result"]

    def run(self, expression, in_frame=False):
        context = self._context
        if in_frame:
            frames = self._call("browsingContext.getTree", root=context)["contexts"][0]["children"]
            context = frames[-1]["context"] if frames else context
        as_json = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        return json.loads(self._evaluate(as_json, context)["value"])

    def press(self, *keys):
        strokes = [
            {"type": direction, "value": _KEYS.get(key, key)}
            for key in keys
            for direction in ("keyDown", "keyUp")
        ]
        self._call_in_context(
            "input.performActions", actions=[{"type": "key", "id": "keys", "actions": strokes}]
        )

    def choose_files(self, selector, paths):
        element = self._evaluate(f"document.querySelector({json.dumps(selector)})", self._context)
        self._call_in_context(
            "input.setFiles", element={"sharedId": element["sharedId"]}, files=[*map(str, paths)]
        )

    def resize(self, width, height):
        self._call_in_context("browsingContext.setViewport", viewport={"width": width, "height": height})

    def screenshot(self):
        return b64decode(self._call_in_context("browsingContext.captureScreenshot")["data"])

    def allow_camera(self, is_allowed):
        """Firefox's BiDi cannot set this permission, so a denial is simulated."""
        rejection = "() => Promise.reject(new DOMException('', 'NotAllowedError'))"
        script = f"void (window.camera = {'null' if is_allowed else rejection})"
        self.preload(script)
        self.run(script)

    def set_offline(self, is_offline):
        conditions = {"type": "offline"} if is_offline else None
        self._call("emulation.setNetworkConditions", networkConditions=conditions, userContexts=[self._user])
