import json
import signal
import socket
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from facevouch.cli.app import app
from tests.service.fakes import LIVE, FakeVerifier
from tests.service.harness import wait_until
from tests.service.raw_uploads import PART_HEADER, read_status, start_upload
from tests.service.server.processes import run_replica


@pytest.fixture(autouse=True)
def _keep_logging_configuration(monkeypatch):
    monkeypatch.setattr("facevouch.service.server.runner.configure_json_logging", lambda: None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--host 0.0.0.0 --db :memory:", "needs an API key"),
        ("--allow-origin *", "allow_origin"),
        ("--workers 0", "workers"),
    ],
)
def test_unsafe_or_invalid_options_are_rejected(options, cause):
    result = CliRunner().invoke(app, ["serve", *options.split()], env={"FACEVOUCH_API_KEY": " "})
    assert (result.exit_code, cause in result.output) == (2, True)


def test_port_in_use_is_reported(monkeypatch):
    monkeypatch.setattr("facevouch.verifier.Verifier", lambda *_, **__: FakeVerifier())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = CliRunner().invoke(
            app, ["serve", "--db", ":memory:", "--port", str(listener.getsockname()[1])]
        )
    assert (result.exit_code, "Cannot listen" in result.output) == (2, True)


def test_sigterm_finishes_the_request_in_flight_and_logs_it_as_json():
    def has_stopped_listening():
        with socket.socket() as probe:
            return probe.connect_ex((client.base_url.host, client.base_url.port))

    remainder = LIVE + b"\r\n--b--\r\n"
    with run_replica(":memory:") as client:
        upload = start_upload(client, f"Content-Length: {len(PART_HEADER + remainder)}", PART_HEADER)
        client.wait_for_active_count(1)
        client.process.send_signal(signal.SIGTERM)
        wait_until(has_stopped_listening)
        upload.sendall(remainder)
        assert read_status(upload) == 200
        assert client.process.wait(30) == 0
        started, request = map(json.loads, client.log_path.read_text().splitlines())

    assert started["message"].startswith("Serving on")
    assert datetime.fromisoformat(request["time"]).tzinfo == UTC
    assert len(request["request_id"]) == 32
    expected = {"level": "info", "route": "/v1/check", "status": 200, "key": "FACEVOUCH_API_KEY"}
    assert expected.items() <= request.items()
