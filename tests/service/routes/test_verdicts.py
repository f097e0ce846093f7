import mimetypes
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from facevouch.decision.schemas import ComparisonRecord, VerificationRecord
from facevouch.recognition.template import Template
from facevouch.service.schemas import DetailedCheckRecord
from tests.service.fakes import ATTACK, DARK, FACELESS_PHOTO, LIVE, PHOTO, FakeVerifier
from tests.service.harness import run_service


@pytest.mark.parametrize("media", [LIVE, ATTACK, DARK, PHOTO], ids=["live", "attack", "retry", "photo"])
def test_responses_equal_library_results_and_match_the_schema(client, fake_verifier, media):
    check = client.upload("/v1/check", media=media)
    verify = client.upload("/v1/verify", reference=PHOTO, media=media)
    compare = client.upload("/v1/compare", b=PHOTO, a=media)
    assert check.json() == fake_verifier.check(media).to_dict()
    assert verify.json() == fake_verifier.verify(media, PHOTO).to_dict()
    assert compare.json() == {**fake_verifier.compare(media, PHOTO).to_dict(), "input": [None, None]}
    for schema, response in (
        (DetailedCheckRecord, check),
        (VerificationRecord, verify),
        (ComparisonRecord, compare),
    ):
        TypeAdapter(schema).validate_json(response.content)


def test_verify_applies_the_video_rule(client):
    result = client.upload("/v1/verify", reference=PHOTO, media=PHOTO).json()

    assert (result["decision"], result["decided_by"]["rule"]) == ("retry", "video_length")
    assert "video_needed" in result["reasons"]


def test_details_add_frame_scores_and_advice(client, fake_verifier):
    details = client.upload("/v1/check?details=true", media=ATTACK).json()["details"]
    assert tuple(details["frame_scores"]) == fake_verifier.check(ATTACK).frame_scores
    assert [advice["reason"] for advice in details["guidance"]] == ["not_live"]


def test_enroll_accepts_several_photos_and_returns_a_template_file(client):
    response = client.post("/v1/enroll", files=[("photos", PHOTO)] * 2)
    assert Template.from_bytes(response.content).to_bytes() == FakeVerifier().face.to_bytes()
    assert client.post("/v1/enroll", files=[("photos", PHOTO), ("photos", FACELESS_PHOTO)]).status_code == 422
    assert client.upload("/v1/enroll", photos=FACELESS_PHOTO).status_code == 422


def test_path_in_a_form_is_never_read(client, tmp_path):
    (path := tmp_path / "live.webm").write_bytes(LIVE)
    as_text = client.post("/v1/check", files={"media": (None, str(path))})
    assert (as_text.status_code, "never read" in as_text.text) == (422, True)
    assert client.post("/v1/check", json={"media": str(path)}).status_code == 415
    assert client.upload("/v1/check", media=(str(path), bytes(path))).status_code == 422


@pytest.mark.parametrize(
    ("path", "files", "status", "cause"),
    [
        ("/v1/check", [], 422, "has: nothing"),
        ("/v1/check", [("video", LIVE)], 422, "has: video"),
        ("/v1/check", [("media", LIVE)] * 2, 422, "has: media, media"),
        ("/v1/check", [("media", b"")], 422, "empty"),
        ("/v1/check", [("media", LIVE[:40])], 422, "truncated"),
        ("/v1/check", [("media", bytes(3_000_001))], 413, "3 MB"),
        ("/v1/check?details=perhaps", [("media", LIVE)], 422, "details"),
        ("/v1/verify", [("media", LIVE), ("reference", b"text")], 422, "`reference`"),
        ("/v1/check", [("media", ("holiday.mov", b"text"))], 422, "holiday.mov"),
        ("/v1/enroll", [("photos", PHOTO)] * 17, 400, "Too many"),
        ("/v1/sessions", [("photo", PHOTO)], 422, "reference"),
        ("/v1/sessions?return_url=javascript:alert(1)", [], 422, "return_url"),
    ],
)
def test_invalid_request_error_names_the_cause(client, path, files, status, cause):
    response = client.post(path, files=files)
    assert response.status_code == status
    assert cause in response.json()["error"]


FORM = b'--b\r\nContent-Disposition: form-data; name="media"; filename="a"\r\n\r\n%b\r\n--b--\r\n' % PHOTO


@settings(max_examples=150)
@given(
    st.integers(0, len(FORM)),
    st.integers(0, 300),
    st.binary(max_size=6),
    st.sampled_from(["b", "", '"', "b" * 999]),
)
def test_corrupt_form_is_never_a_server_error(client, start, length, noise, boundary):
    response = client.post(
        "/v1/check",
        content=FORM[:start] + noise + FORM[start + length :],
        headers={"Content-Type": f"multipart/form-data; boundary={boundary}"},
    )
    assert response.status_code in (200, 400, 413, 422)


def test_large_upload_is_not_written_to_disk(client, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda _: 1 / 0)
    assert client.upload("/v1/check", media=PHOTO + bytes(2_500_000)).status_code == 200


def test_internal_error_returns_500_without_details(fake_verifier):
    fake_verifier.check = lambda *_, **__: {}["secret"]
    with run_service(fake_verifier) as client:
        response = client.upload("/v1/check", media=LIVE)
    assert (response.status_code, list(response.json())) == (500, ["error"])
    assert "secret" not in response.text


def test_openapi_describes_every_upload(client):
    paths = client.get("/openapi.json").json()["paths"]
    form = paths["/v1/verify"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["schema"]["required"] == ["media", "reference"]
    uploads = [methods[verb] for methods in paths.values() for verb in ("post", "put") if verb in methods]
    assert all("requestBody" in route for route in uploads)


def test_manual_names_every_route_and_parameter(client):
    manual = (Path(__file__).parents[3] / "docs" / "service.md").read_text(encoding="utf-8")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        assert path.partition("{")[0] in manual
        parameters = [each for route in methods.values() for each in route.get("parameters", [])]
        assert all(f"`{each['name']}" in manual for each in parameters if each["in"] == "query"), path


def test_metrics_count_routes_and_verdicts_without_client_input(client):
    client.upload("/v1/check", media=DARK)
    client.get("/v1/sessions/made-up")
    client.get("/made-up")
    text = client.get("/metrics").text
    assert 'facevouch_requests_total{route="/v1/check",status="200"}' in text
    assert 'facevouch_requests_total{route="/v1/sessions/{session_id}",status="404"}' in text
    assert 'facevouch_reasons_total{reason="too_dark"}' in text
    assert "made-up" not in text


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("/v1/verify", {"media": LIVE, "reference": PHOTO}),
        ("/v1/check", {"media": LIVE}),
        ("/v1/sessions", {}),
    ],
)
def test_unknown_query_parameter_is_rejected(client, path, files):
    response = client.upload(f"{path}?threshold=0.99", **files)
    assert (response.status_code, "threshold" in response.json()["error"]) == (422, True)


def test_script_media_type_overrides_the_system_registry(fake_verifier):
    mimetypes.add_type("text/plain", ".js")
    with run_service(fake_verifier) as client:
        assert (
            client.get("/static/facevouch-capture.js").headers["Content-Type"].startswith("text/javascript")
        )
