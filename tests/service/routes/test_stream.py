import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import ANY

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from facevouch.service.routes import stream
from facevouch.service.server import connections
from facevouch.service.sessions import frames
from facevouch.service.stream_schemas import StreamMessage
from facevouch.storage import session_repository
from facevouch.storage.session_state import FREE_INTERRUPTIONS
from tests.service.fakes import (
    ATTACK_LEVEL,
    LIVE,
    LIVE_LEVEL,
    NO_FACE_LEVEL,
    NO_MOVE_LEVEL,
    PHOTO,
    SLOW_DEVICE_LEVEL,
    WRONG_MOVE_LEVEL,
    FakeCapture,
    make_frame,
)
from tests.service.harness import StreamClient, run_service, wait_until

NO_MOVES = {"completed_moves": 0, "total_moves": 0}


def wait_for_idle_state(client, token_headers):
    """Return the session's state once no attempt is in progress."""
    wait_until(lambda: not client.get("/v1/capture", headers=token_headers).json()["is_checking"])
    return client.get("/v1/capture", headers=token_headers).json()


def test_stream_messages_are_identical_for_accept_and_reject(client):
    messages = []
    for level, decision in ((LIVE_LEVEL, "accept"), (ATTACK_LEVEL, "reject")):
        path, token_headers = client.create_session(PHOTO, return_url="app://back", language="fr")
        with client.open_stream(token_headers) as camera:
            assert camera.last_message == {"type": "ready", "version": 1}
            waiting = {"type": "step", "prompt": None, "guidance": ["too_dark"], "progress": 0}
            assert camera.exchange(make_frame(NO_FACE_LEVEL)) == waiting | NO_MOVES
            messages.append([camera.send_frames(level, until) for until in ("centre", "left", "up", None)])
            with pytest.raises(ConnectionClosed):
                camera.read()
        assert client.delete(path).json()["result"]["decision"] == decision
        assert client.capture(token_headers, LIVE_LEVEL)["code"] == "token"
    assert messages[0] == messages[1]
    state = {"status": "decided", "tries_left": 2, "guidance": [], "is_checking": False}
    link = {"return_url": "app://back", "challenge": True, "language": "fr", "mirrored": False}
    limits = {"expires_in": 0, "free_interruptions": 3, "retry_after": 0}
    assert messages[0][-1] == {"type": "end", **state, **link, **limits}


def test_version_2_has_one_guidance_type_and_matches_the_schema(client):
    _, token_headers = client.create_session()
    with client.open_stream(token_headers, {"version": 2}) as camera:
        messages = [camera.last_message]
        for level in (NO_FACE_LEVEL, LIVE_LEVEL, NO_FACE_LEVEL):
            time.sleep(2 / stream.MAX_FRAME_RATE)
            messages.append(camera.exchange(make_frame(level)))
        messages.append(camera.read())

    ready, waiting, _, last_step, end = (StreamMessage.model_validate(each).root for each in messages)
    assert (ready.version, last_step.prompt, last_step.progress) == (2, None, 1)
    assert [waiting.guidance[0].reason, end.guidance[0].reason] == ["too_dark", "face_lost"]
    assert client.capture(token_headers, LIVE_LEVEL, start_fields={"version": 3})["code"] == "token"


@pytest.mark.parametrize(
    ("option", "start_fields", "expected"),
    [
        (False, {}, False),
        (True, {}, True),
        (True, {"mirrored": False}, False),
        (False, {"mirrored": True}, True),
    ],
)
def test_first_message_overrides_the_mirrored_option(client, option, start_fields, expected):
    _, token_headers = client.create_session(mirrored=option)
    with client.open_stream(token_headers, start_fields):
        assert client.server.config.app.state.service.verifier.captures[-1].is_mirrored == expected


def test_challenge_session_rejects_uploads_and_passive_session_accepts_streams(client):
    path, token_headers = client.create_session()
    rejected = client.upload("/v1/capture", token_headers, media=LIVE)
    assert (rejected.status_code, "challenge=false" in rejected.text) == (403, True)
    assert client.get(path).json()["tries_left"] == 3

    _, token_headers = client.create_session(challenge=False)
    with client.open_stream(token_headers) as camera:
        assert camera.send_frames(LIVE_LEVEL, until="left")["status"] == "decided"


def test_wrong_move_uses_an_attempt_and_slow_device_does_not(client):
    _, token_headers = client.create_session()
    end_messages = [
        client.capture(token_headers, level) for level in [SLOW_DEVICE_LEVEL] * 5 + [WRONG_MOVE_LEVEL]
    ]

    outcomes = [(end["tries_left"], end["guidance"][0]["reason"]) for end in end_messages]
    assert outcomes == [(3, "too_few_frames")] * 5 + [(2, "wrong_move")]
    assert {"type": "end", **wait_for_idle_state(client, token_headers)} == end_messages[-1] | {
        "expires_in": ANY
    }


@pytest.mark.parametrize(
    "last_frame", [None, make_frame(SLOW_DEVICE_LEVEL), b"junk"], ids=["drop", "slow", "junk"]
)
def test_interruptions_after_a_challenge_prompt_are_limited(client, last_frame):
    def interrupt(prompt):
        with client.open_stream(token_headers) as camera:
            camera.send_frames(LIVE_LEVEL, until=prompt)
            while last_frame and camera.last_message["type"] == "step":
                camera.exchange(last_frame)
        return wait_for_idle_state(client, token_headers)["tries_left"]

    path, token_headers = client.create_session()

    assert [interrupt("centre") for _ in range(FREE_INTERRUPTIONS + 1)][-1] == 3
    assert [interrupt("left") for _ in range(FREE_INTERRUPTIONS + 3)] == [3] * FREE_INTERRUPTIONS + [2, 1, 0]
    assert client.get(path).json()["status"] == "exhausted"


def test_verdict_is_stored_after_the_client_disconnects(fake_verifier):
    with run_service(fake_verifier) as client:
        path, token_headers = client.create_session()
        fake_verifier.gate.clear()
        with client.open_stream(token_headers) as camera:
            camera.send_frames(ATTACK_LEVEL, until="up")
            time.sleep(1 / 25)
            camera.socket.send(make_frame(ATTACK_LEVEL))
            wait_until(lambda: fake_verifier.call_count)
        fake_verifier.gate.set()
        assert wait_for_idle_state(client, token_headers)["status"] == "decided"
        assert client.get(path).json()["result"]["decision"] == "attack"


def test_lease_is_renewed_and_stream_outlives_the_idle_timeout(fake_verifier, monkeypatch):
    monkeypatch.setattr(session_repository, "LEASE_SECONDS", 0.4)
    monkeypatch.setattr(connections, "IDLE_TIMEOUT_SECONDS", 0.4)
    with run_service(fake_verifier) as client:
        _, token_headers = client.create_session()
        with client.open_stream(token_headers) as camera:
            time.sleep(0.6)
            wait_until(lambda: client.get("/v1/capture", headers=token_headers).json()["is_checking"])
            assert camera.send_frames(LIVE_LEVEL)["status"] == "decided"


def test_one_stream_holds_the_lease_until_it_times_out(client, monkeypatch):
    _, token_headers = client.create_session()
    with client.open_stream(token_headers) as first:
        assert client.capture(token_headers, LIVE_LEVEL)["code"] == "in_use"
        monkeypatch.setattr(frames, "IDLE_TIMEOUT_SECONDS", 0.05)
        first.exchange(make_frame(LIVE_LEVEL))
        assert first.read()["code"] == "timeout"
        monkeypatch.undo()
        assert client.capture(token_headers, LIVE_LEVEL)["status"] == "decided"


def test_deleting_a_session_stops_its_stream(client, monkeypatch):
    monkeypatch.setattr(session_repository, "LEASE_SECONDS", 0.1)
    path, token_headers = client.create_session()
    with client.open_stream(token_headers) as camera:
        client.delete(path)
        assert camera.send_frames(NO_MOVE_LEVEL)["code"] == "token"


@pytest.mark.parametrize(
    ("limit", "level"),
    [("POSITIONING_TIMEOUT_SECONDS", NO_FACE_LEVEL), ("CAPTURE_TIMEOUT_SECONDS", NO_MOVE_LEVEL)],
)
def test_capture_times_out(client, monkeypatch, limit, level):
    monkeypatch.setattr(stream, limit, 0.1)
    _, token_headers = client.create_session()
    assert client.capture(token_headers, level)["code"] == "timeout"
    assert wait_for_idle_state(client, token_headers)["tries_left"] == 3


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (make_frame(LIVE_LEVEL).ljust(512 * 1024 + 1, b"\0"), "bytes"),
        (make_frame(LIVE_LEVEL, (1281, 8)), "pixels"),
        (make_frame(LIVE_LEVEL).replace(b"\x08\x00\x20\x00\x20", b"\x08\x20\x00\x20\x00"), "pixels"),
        (make_frame(LIVE_LEVEL, (640, 480))[:700], "could not be read"),
        (PHOTO, "JPEG"),
        (b"", "JPEG"),
        ("text", "binary"),
    ],
    ids=["bytes", "side", "declared", "cut", "png", "empty", "text"],
)
def test_invalid_frame_is_reported_and_uses_no_attempt(client, sent, cause):
    _, token_headers = client.create_session()
    with client.open_stream(token_headers) as camera:
        rejection = camera.exchange(sent)
    assert (rejection["code"], cause in rejection["error"]) == ("frame", True)
    assert wait_for_idle_state(client, token_headers)["tries_left"] == 3


def test_oversized_message_closes_the_stream(client):
    _, token_headers = client.create_session()
    with client.open_stream(token_headers) as camera, pytest.raises(ConnectionClosed):
        camera.exchange(bytes(1_100_000))
    assert wait_for_idle_state(client, token_headers)["tries_left"] == 3


@pytest.mark.parametrize(
    "first_message", ["", "[]", '{"token": 1}', '{"token": "\\udc80"}', "[" * 99_999, b"x"], ids=range(6)
)
def test_first_message_must_be_a_valid_token(client, first_message):
    with client.connect() as connection:
        assert StreamClient(connection).exchange(first_message)["code"] == "token"


def test_burst_gets_all_responses_but_is_processed_at_the_maximum_frame_rate(fake_verifier):
    with run_service(fake_verifier) as client, client.open_stream(client.create_session()[1]) as camera:
        started = time.monotonic()
        for _ in range(40):
            camera.socket.send(make_frame(NO_MOVE_LEVEL))
        assert [camera.read()["type"] for _ in range(40)] == ["step"] * 40
        elapsed = time.monotonic() - started
    timestamps = fake_verifier.captures[0].timestamps
    assert timestamps[-1] - timestamps[0] <= elapsed
    assert len(timestamps) <= 30 * (timestamps[-1] - timestamps[0]) + 2


def test_fast_client_gets_backpressure(fake_verifier, monkeypatch):
    monkeypatch.setattr(FakeCapture, "push", lambda *_: fake_verifier.check(b""))
    fake_verifier.gate.clear()
    large = make_frame(LIVE_LEVEL).ljust(500_000, b"\0")
    message = b"\x82\xff" + len(large).to_bytes(8) + bytes(4) + large
    with run_service(fake_verifier) as client, client.open_stream(client.create_session()[1]) as camera:
        with camera.socket.socket.dup() as raw:
            raw.settimeout(0.3)
            with pytest.raises(TimeoutError):
                raw.sendall(message * 100)
            raw.shutdown(socket.SHUT_RDWR)
        fake_verifier.gate.set()


def test_frames_are_not_blocked_by_other_work_and_excess_streams_are_rejected(fake_verifier):
    with run_service(fake_verifier, workers=1, captures=2) as client, ThreadPoolExecutor() as pool:
        first, second, third = (client.create_session()[1] for _ in range(3))
        fake_verifier.gate.clear()
        upload = pool.submit(client.upload, "/v1/check", media=LIVE)
        ending = pool.submit(client.capture, first, LIVE_LEVEL)
        wait_until(lambda: fake_verifier.call_count == 2)
        with client.open_stream(second) as camera:
            assert camera.send_frames(LIVE_LEVEL, until="up")["type"] == "step"
            assert client.capture(third, LIVE_LEVEL)["code"] == "busy"
            text = client.get("/metrics").text
        fake_verifier.gate.set()
        assert (upload.result().status_code, ending.result()["status"]) == (200, "decided")
        assert client.capture(third, LIVE_LEVEL)["tries_left"] == 2
    assert "facevouch_captures 2.0" in text
    assert 'facevouch_streams_total{ending="busy"} 1.0' in text


def test_late_prompt_waives_a_retry_but_not_an_attack(client, monkeypatch):
    monkeypatch.setattr(stream, "MAX_PROMPT_LATENCY_SECONDS", 0)
    path, token_headers = client.create_session()

    assert client.capture(token_headers, WRONG_MOVE_LEVEL)["code"] == "busy"
    assert wait_for_idle_state(client, token_headers)["tries_left"] == 3
    assert client.capture(token_headers, ATTACK_LEVEL)["status"] == "decided"
    assert client.get(path).json()["result"]["decision"] == "attack"


def test_internal_error_uses_no_attempt_and_logs_no_token(client, monkeypatch, caplog):
    monkeypatch.setattr(FakeCapture, "push", lambda *_: {}["secret"])
    _, token_headers = client.create_session()

    rejection = client.capture(token_headers, LIVE_LEVEL)

    assert (rejection["code"], "secret" in rejection["error"]) == ("unavailable", False)
    assert wait_for_idle_state(client, token_headers)["tries_left"] == 3
    assert "secret" in caplog.text
    assert "fvs_" not in caplog.text


def test_disallowed_origin_and_keyless_proxy_get_no_stream(client, fake_verifier):
    def get_handshake_status(client, **options):
        with pytest.raises(InvalidStatus) as rejection, client.connect(**options):
            pass
        return rejection.value.response.status_code

    for origin in ("https://app.example", str(client.base_url).rstrip("/")):
        assert client.capture(client.create_session()[1], LIVE_LEVEL, origin=origin)["type"] == "end"
    assert (
        get_handshake_status(client, origin="https://other.example")
        == get_handshake_status(client, origin="null")
        == 403
    )
    with run_service(fake_verifier, api_key=None) as keyless:
        assert get_handshake_status(keyless, additional_headers={"X-Forwarded-For": "192.0.2.1"}) == 403


@pytest.mark.parametrize("path", ["/static/style.css", "/v1/check", "/made-up"])
def test_other_paths_reject_websockets(client, path):
    url = client.base_url.copy_with(scheme="ws", path=path)
    with pytest.raises(InvalidStatus, match="403"), connect(str(url), proxy=None):
        pass


def test_idle_websockets_are_evicted_and_use_no_capture_slot(fake_verifier, monkeypatch):
    monkeypatch.setattr(connections, "MAX_IDLE_CONNECTIONS", 4)
    with run_service(fake_verifier, captures=1) as client, ExitStack() as stack:
        camera = stack.enter_context(client.open_stream(client.create_session()[1]))
        idle_sockets = [stack.enter_context(client.connect()) for _ in range(10)]
        for connection in idle_sockets[:6]:
            with pytest.raises(ConnectionClosed):
                connection.recv(4)
        assert camera.send_frames(LIVE_LEVEL)["status"] == "decided"


def test_missing_token_times_out(client, monkeypatch):
    monkeypatch.setattr(frames, "IDLE_TIMEOUT_SECONDS", 0.05)
    with client.connect() as connection:
        assert json.loads(connection.recv(4))["code"] == "timeout"


def test_shutdown_finishes_captures_and_closes_idle_websockets(fake_verifier):
    with run_service(fake_verifier) as client, client.open_stream(client.create_session()[1]) as camera:
        with client.connect() as idle:
            client.server.should_exit = True
            with pytest.raises(ConnectionClosed, match="1012"):
                idle.recv(4)
        assert camera.send_frames(LIVE_LEVEL)["status"] == "decided"
