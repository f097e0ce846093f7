import pytest

from tests.service.fakes import LIVE
from tests.service.harness import run_service


@pytest.mark.parametrize(
    "authorization", [b"", b"Bearer", b"Bearer the-ke", b"Basic the-key", b"Bearer \xe9"]
)
def test_only_health_routes_are_open_without_api_key(client, authorization):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = client.request(method, path, headers={"Authorization": authorization})
            assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), path


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1"])
def test_disallowed_origin_is_rejected_before_evaluation(fake_verifier, origin):
    with run_service(fake_verifier, api_key=None) as client:
        assert client.upload("/v1/check", {"Origin": origin}, media=LIVE).status_code == 403
        assert fake_verifier.call_count == 0
        own_origin = str(client.base_url).rstrip("/")
        assert client.upload("/v1/check", {"Origin": own_origin}, media=LIVE).status_code == 200


def test_allowed_origin_gets_cors_headers_and_may_embed_the_page(client):
    origin = {"Origin": "https://app.example"}
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert client.options("/v1/capture", headers=origin | preflight).status_code == 200
    assert (
        client.options("/v1/capture", headers={"Origin": "https://x.example"} | preflight).status_code == 400
    )
    response = client.upload("/v1/check", origin, media=LIVE)
    assert response.headers["Access-Control-Allow-Origin"] == "https://app.example"
    assert client.get("/capture").headers["Content-Security-Policy"].endswith("'self' https://app.example")


@pytest.mark.parametrize("headers", [{"Host": "rebound.example"}, {"X-Forwarded-For": "192.0.2.1"}])
def test_non_local_request_requires_api_key_and_gets_no_try_page(client, fake_verifier, headers):
    assert client.get("/").status_code == 200
    assert client.get("/", headers=headers).status_code == 404
    assert client.upload("/v1/check", headers, media=LIVE).status_code == 200
    with run_service(fake_verifier, api_key=None) as keyless:
        assert keyless.upload("/v1/check", headers, media=LIVE).status_code == 403
