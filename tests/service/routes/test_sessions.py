import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from unittest.mock import ANY

import pytest
from PIL import Image

from facevouch import Verifier
from facevouch.errors import FaceError, StorageError
from facevouch.service import background, store
from facevouch.service.schemas import EndedSession, SessionState
from facevouch.storage import session_repository, session_state
from facevouch.storage.database import Database
from tests.service.fakes import ATTACK, DARK, FACELESS_PHOTO, LIVE, LIVE_LEVEL, PHOTO, WRONG_MOVE_LEVEL
from tests.service.harness import API_KEY, run_service, wait_until
from tests.service.raw_uploads import PART_HEADER, start_upload
from tests.storage.databases import simulate_outage
from tests.support import make_selfie_frames


def test_upload_response_is_identical_for_accept_and_reject_and_ends_the_token(client):
    bodies = []
    for media, decision in ((LIVE, "accept"), (ATTACK, "reject")):
        path, token_headers = client.create_session(PHOTO, challenge=False)
        bodies.append(client.upload("/v1/capture", token_headers, media=media).json())
        assert client.upload("/v1/capture", token_headers, media=DARK).status_code == 401
        assert client.get("/v1/capture", headers=token_headers).status_code == 401
        state = SessionState.model_validate_json(client.get(path).content)
        assert (state.status, state.result["decision"]) == ("decided", decision)
    state = {"status": "decided", "tries_left": 2, "guidance": [], "is_checking": False}
    link = {"return_url": None, "challenge": False, "language": None, "mirrored": False}
    assert bodies == [state | link | {"expires_in": 0, "free_interruptions": 3, "retry_after": 0}] * 2


def test_retries_return_guidance_until_attempts_are_exhausted(client):
    path, token_headers = client.create_session(challenge=False)
    uploads = (DARK, b"junk", PHOTO, FACELESS_PHOTO)
    responses = [client.upload("/v1/capture", token_headers, media=media).json() for media in uploads]
    assert [response["guidance"][0]["reason"] for response in responses] == [
        "too_dark",
        "unreadable",
        "video_needed",
        "too_dark",
    ]
    assert [response["status"] for response in responses] == ["pending", "pending", "pending", "exhausted"]
    assert client.upload("/v1/capture", token_headers, media=LIVE).status_code == 401
    assert client.get(path).json()["result"]["decision"] == "retry"


@pytest.mark.parametrize("files", [[], ["reference"]])
def test_two_frame_gif_is_not_a_video(files, zero_threshold_model):
    first, second = map(Image.fromarray, make_selfie_frames(2))
    first.save(gif := BytesIO(), "GIF", save_all=True, append_images=[second])
    first.save(photo := BytesIO(), "PNG")
    with run_service(Verifier(zero_threshold_model)) as client:
        _, token_headers = client.create_session(challenge=False, **dict.fromkeys(files, photo.getvalue()))
        response = client.upload("/v1/capture", token_headers, media=gif.getvalue()).json()
    assert (response["status"], response["guidance"][0]["reason"]) == ("pending", "video_needed")


def test_rejected_upload_uses_no_attempt(client):
    path, token_headers = client.create_session(challenge=False)
    assert client.upload("/v1/capture", token_headers, media=LIVE, reference=PHOTO).status_code == 422
    assert client.upload("/v1/capture", token_headers, media=bytes(3_000_001)).status_code == 413
    assert client.get(path).json()["tries_left"] == 3


@pytest.mark.parametrize("api_key", [API_KEY, None])
def test_token_grants_no_backend_route(fake_verifier, api_key):
    with run_service(fake_verifier, api_key) as client:
        path, token_headers = client.create_session(challenge=False)
        assert client.get(path, headers=token_headers).status_code == 401
        assert client.upload("/v1/check", token_headers, media=LIVE).status_code == 401
        assert client.post("/v1/sessions", headers=token_headers).status_code == 401
        assert client.get(f"/v1/sessions/{token_headers['Authorization'].split()[1]}").status_code == 404


def test_concurrent_uploads_share_one_attempt(fake_verifier):
    with run_service(fake_verifier) as client, ThreadPoolExecutor() as pool:
        path, token_headers = client.create_session(challenge=False)
        fake_verifier.gate.clear()
        first = pool.submit(client.upload, "/v1/capture", token_headers, media=ATTACK)
        wait_until(lambda: fake_verifier.call_count)
        assert client.upload("/v1/capture", token_headers, media=LIVE).status_code == 409
        fake_verifier.gate.set()
        assert first.result().status_code == 200
        assert client.get(path).json()["result"]["decision"] == "attack"


def test_delete_returns_the_result_once(client):
    path, token_headers = client.create_session(challenge=False)
    client.upload("/v1/capture", token_headers, media=LIVE)
    assert client.delete(path).json()["result"]["decision"] == "live"
    assert client.delete(path).status_code == 404


def test_reference_without_a_face_creates_no_session(client):
    assert client.upload("/v1/sessions", reference=FACELESS_PHOTO).status_code == 422


def test_session_expires_and_is_later_purged(fake_verifier, monkeypatch):
    monkeypatch.setattr(background, "PURGE_INTERVAL_SECONDS", 0.01)
    with run_service(fake_verifier, session_seconds=0.01) as client:
        path, token_headers = client.create_session(challenge=False)
        time.sleep(0.02)
        assert client.upload("/v1/capture", token_headers, media=LIVE).status_code == 401
        assert client.get(path).json()["status"] == "expired"
        monkeypatch.setattr(session_state, "RESULT_RETENTION_SECONDS", 0)
        wait_until(lambda: client.get(path).status_code == 404)


def test_repeated_upload_gets_the_same_response_and_uses_no_attempt(client):
    _, token_headers = client.create_session(challenge=False)
    for media, status, tries_left in ((DARK, "pending", 2), (LIVE, "decided", 1)):
        first, repeated = (client.upload("/v1/capture", token_headers, media=media) for _ in range(2))
        assert (repeated.status_code, repeated.json()) == (200, first.json() | {"expires_in": ANY})
        assert (first.json()["status"], first.json()["tries_left"]) == (status, tries_left)


def test_stalled_upload_holds_no_lease_and_a_token_has_at_most_two(fake_verifier):
    with run_service(fake_verifier) as client:
        _, token_headers = client.create_session(challenge=False)
        stall = partial(
            start_upload, client, "Content-Length: 999", PART_HEADER, "/v1/capture", *token_headers.values()
        )
        with stall():
            with stall():
                client.wait_for_active_count(2)
                assert client.upload("/v1/capture", token_headers, media=LIVE).status_code == 409
            client.wait_for_active_count(1)
            assert client.upload("/v1/capture", token_headers, media=LIVE).json()["tries_left"] == 2


def test_ended_session_returns_its_return_url_and_unknown_token_only_an_error(client):
    path, token_headers = client.create_session(return_url="https://app.example/back")
    client.capture(token_headers, LIVE_LEVEL)
    client.delete(path)

    ended = client.get("/v1/capture", headers=token_headers)
    unknown = client.get("/v1/capture", headers={"Authorization": "Bearer fvs_made-up"})

    state = EndedSession.model_validate_json(ended.content)
    assert (ended.status_code, state.status, state.return_url) == (401, "decided", "https://app.example/back")
    assert (unknown.status_code, list(unknown.json())) == (401, ["error"])


@pytest.mark.parametrize("url", ["https://app.example/?a=1#b", "myapp://done?x=1", "com.example.app:/back"])
def test_return_url_may_be_a_site_or_an_app(client, url):
    _, token_headers = client.create_session(return_url=url)
    assert client.get("/v1/capture", headers=token_headers).json()["return_url"] == url


@pytest.mark.parametrize(
    "url",
    [
        " JavaScript:go()",
        "java\tscript:go()",
        "\x01javascript://%0Ago()",
        "vbscript:x",
        "data:text/html,x",
        "blob:https://app.example/1",
        "file:///a",
        "about:blank",
        "//app.example",
        "/back",
        "",
        "https://",
    ],
)
def test_return_url_with_browser_internal_or_missing_scheme_is_rejected(client, url):
    response = client.post("/v1/sessions", params={"return_url": url})
    assert (response.status_code, "return_url" in response.text) == (422, True)


def test_session_survives_a_restart(fake_verifier, database_url):
    with run_service(fake_verifier, database=database_url) as client:
        path, token_headers = client.create_session(PHOTO)
        client.capture(token_headers, WRONG_MOVE_LEVEL)
    with run_service(fake_verifier, database=database_url) as client:
        assert client.capture(token_headers, LIVE_LEVEL)["tries_left"] == 1
        assert client.delete(path).json()["result"]["decision"] == "accept"


def test_database_outage_accepts_nobody_uses_no_attempt_and_recovers(
    fake_verifier, database_url, monkeypatch
):
    monkeypatch.setattr(session_repository, "LEASE_SECONDS", 0.2)
    with run_service(fake_verifier, database=database_url) as client:
        path, token_headers = client.create_session(challenge=False)
        with client.open_stream(token_headers) as camera, simulate_outage(database_url):
            assert (
                camera.send_frames(LIVE_LEVEL)["code"]
                == client.capture(token_headers, LIVE_LEVEL)["code"]
                == "unavailable"
            )
            rejected = [client.get("/readyz"), client.post("/v1/sessions"), client.delete(path)]
            rejected += [
                client.get("/v1/capture", headers=token_headers),
                client.upload("/v1/capture", token_headers),
                client.upload("/v1/check", media=LIVE),  # its event cannot be stored
            ]
            assert {(response.status_code, "facevouch" in response.text) for response in rejected} == {
                (503, False)
            }
            assert client.get("/healthz").status_code == client.get("/metrics").status_code == 200
        assert client.get("/readyz").status_code == 200
        wait_until(lambda: client.capture(token_headers, LIVE_LEVEL)["type"] == "end")
        assert client.delete(path).json()["tries_left"] == 2


def test_unresponsive_database_does_not_block_other_routes(fake_verifier, monkeypatch):
    monkeypatch.setattr(store, "CALL_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(Database, "ping", lambda _: fake_verifier.gate.wait(30))
    fake_verifier.gate.clear()
    with run_service(fake_verifier) as client:
        assert (client.get("/readyz").status_code, client.get("/healthz").status_code) == (503, 200)
        fake_verifier.gate.set()


def test_default_database_is_optional_but_a_named_one_must_open(fake_verifier, tmp_path, monkeypatch):
    (file := tmp_path / "file").touch()
    monkeypatch.delenv("FACEVOUCH_DATABASE", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(file))
    with run_service(fake_verifier, database=None) as client:
        assert client.get("/readyz").status_code == client.upload("/v1/check", media=LIVE).status_code == 200
        assert client.post("/v1/sessions").status_code == 503
    with pytest.raises(StorageError), run_service(fake_verifier, database=str(file / "named.db")):
        pass


def test_picture_of_an_attack_is_kept_but_not_its_template(client):
    path, token_headers = client.create_session(challenge=False, keep_picture=True, keep_template=True)
    client.upload("/v1/capture", token_headers, media=ATTACK)

    session = client.delete(path).json()

    assert (session["result"]["decision"], session["template"]) == ("attack", None)
    assert Image.open(BytesIO(b64decode(session["picture"]))).format == "JPEG"


def test_enrolling_session_stores_metadata_and_expiry(fake_verifier):
    record = {"metadata": '{"consent": "form-1"}', "expires": "2999-01-01T00:00:00+00:00"}
    with run_service(fake_verifier) as client:
        assert client.post("/v1/sessions", params=record).status_code == 422
        path, token_headers = client.create_session(enroll="user-1", **record)
        client.capture(token_headers, LIVE_LEVEL)

        assert client.delete(path).json()["enrolment"]["possible_duplicates"] == []
        person = client.get("/v1/people/user-1").json()
        assert (person["metadata"], person["expires"]) == ({"consent": "form-1"}, record["expires"])


@pytest.mark.parametrize(("path", "field"), [("/v1/sessions", "reference"), ("/v1/enroll", "photos")])
def test_error_advises_a_parameter_that_the_route_takes(fake_verifier, path, field):
    def enroll_from_group_photo(photo, face=None, **_):
        if face is None:
            raise FaceError("The photo shows two faces.", "Choose a face by its number (--face).")
        return fake_verifier.face

    fake_verifier.enroll = enroll_from_group_photo
    with run_service(fake_verifier) as client:
        assert client.upload(path, **{field: PHOTO}).json()["error"].endswith("(the `face` parameter).")
        assert client.upload(f"{path}?face=1", **{field: PHOTO}).is_success
