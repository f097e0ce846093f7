"""A real server on a loopback port, and a client for it."""

import json
import threading
import time
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import httpx
from websockets.sync.client import connect

from facevouch.service.server.runner import Server
from facevouch.service.settings import ServiceSettings
from tests.service.fakes import make_frame

API_KEY = "the-key"


class StreamClient:
    def __init__(self, socket):
        self.socket, self.last_message = socket, {}

    def exchange(self, message):
        self.socket.send(message)
        return self.read()

    def read(self):
        self.last_message = json.loads(self.socket.recv(30))
        return self.last_message

    def send_frames(self, level, until=None):
        """Send frames of grey `level` until the prompt `until` or the end. Returns the last message."""
        while self.last_message["type"] in ("ready", "step") and not (
            until and self.last_message.get("prompt") == until
        ):
            self.exchange(make_frame(level))
        return self.last_message


class Client(httpx.Client):
    def upload(self, path, headers=None, **files):
        return self.post(path, files=files, headers=headers)

    def create_session(self, reference=None, **parameters):
        """Return the new session's path for the backend, and the headers that carry its token."""
        files = {"reference": reference} if reference else None
        session = self.post("/v1/sessions", files=files, params=parameters).raise_for_status().json()
        return f"/v1/sessions/{session['id']}", {"Authorization": f"Bearer {session['token']}"}

    def connect(self, **options):
        url = self.base_url.copy_with(scheme=self.base_url.scheme.replace("http", "ws"))
        return connect(str(url.join("v1/capture/stream")), proxy=None, **options)

    @contextmanager
    def open_stream(self, token_headers, start_fields=None, **options):
        """Yield a stream that has sent the token and `start_fields`, and read the response."""
        token = token_headers["Authorization"].removeprefix("Bearer ")
        with self.connect(**options) as socket:
            stream = StreamClient(socket)
            stream.exchange(json.dumps({"token": token, **(start_fields or {})}))
            yield stream

    def capture(self, token_headers, level, **options):
        """Stream a whole attempt with frames of grey `level`, and return the last message."""
        with self.open_stream(token_headers, **options) as stream:
            return stream.send_frames(level)

    def list_events(self, event_type=None, **parameters):
        page = self.get("/v1/events", params={"limit": 1000, **parameters}).raise_for_status().json()
        return [event for event in page["events"] if event_type in (None, event["type"])]

    def wait_for_active_count(self, count):
        wait_until(lambda: f"facevouch_admitted {count}.0" in self.get("/metrics").text)


def create_client(url, api_key=API_KEY):
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    return Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)


@contextmanager
def run_service(verifier, api_key=API_KEY, **settings):
    """Yield a client with `api_key`, whose `server` serves `verifier` on a temporary database."""
    with TemporaryDirectory() as directory:
        defaults = {"port": 0, "api_key": api_key, "database": f"{directory}/facevouch.db"}
        server = Server(verifier, ServiceSettings(**defaults | settings))
        thread = threading.Thread(target=server.run, args=([server.listener],))
        thread.start()
        try:
            with create_client(server.url, api_key) as client:
                client.server = server
                client.store = server.config.app.state.service.optional_store
                yield client
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
