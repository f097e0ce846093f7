"""Every route against every scope, and the life cycle of a named key."""

import json

import pytest
from fastapi.routing import iter_route_contexts
from typer.testing import CliRunner

from facevouch.cli.app import app
from facevouch.service.http.authenticator import Authenticator
from facevouch.service.settings import ServiceSettings
from facevouch.storage.api_keys import SCOPES, add_key, remove_key
from tests.service.fakes import LIVE
from tests.service.harness import run_service

VERIFY, READ, WRITE = {"verify"}, {"people:read"}, {"people:write"}
OPEN, TOKEN_ONLY = set(), {"no key has this scope"}
REQUIRED_SCOPES = {
    "POST /v1/check": VERIFY,
    "POST /v1/verify": VERIFY,
    "POST /v1/identify": VERIFY,
    "POST /v1/compare": VERIFY,
    "POST /v1/enroll": VERIFY,
    "POST /v1/search": READ,
    "POST /v1/sessions": VERIFY,
    "POST /v1/sessions?enroll=name": VERIFY | WRITE,
    "GET /v1/sessions/{session_id}": VERIFY,
    "DELETE /v1/sessions/{session_id}": VERIFY,
    "GET /v1/people": READ,
    "GET /v1/people/{name}": READ,
    "PUT /v1/people/{name}": WRITE,
    "PATCH /v1/people/{name}": WRITE,
    "DELETE /v1/people/{name}": WRITE,
    "GET /v1/person": READ,
    "PUT /v1/person": WRITE,
    "PATCH /v1/person": WRITE,
    "DELETE /v1/person": WRITE,
    "GET /v1/person/export": READ | {"events"},
    "GET /v1/locks/{name}": READ,
    "DELETE /v1/locks/{name}": WRITE,
    "GET /v1/lock": READ,
    "DELETE /v1/lock": WRITE,
    "GET /v1/events": {"events"},
    "GET /metrics": {"metrics"},
    "GET /v1/capture": TOKEN_ONLY,
    "POST /v1/capture": TOKEN_ONLY,
    "GET /component/qr?service_url=https://face.example": TOKEN_ONLY,
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "GET /": OPEN,
    "GET /capture": OPEN,
    "GET /component/config.js": OPEN,
    "GET /component/logo": OPEN,
}


def to_headers(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture(scope="module")
def keys(client):
    """Pairs of scopes and a secret: each scope alone, all but each scope, and all."""
    scope_sets = [{scope} for scope in SCOPES] + [set(SCOPES) - {scope} for scope in SCOPES] + [set(SCOPES)]
    database = client.store.database
    return [(scopes, add_key(database, f"key-{index}", scopes)) for index, scopes in enumerate(scope_sets)]


def test_table_lists_every_route(client):
    routes = {
        f"{method} {route.path_format}"
        for route in iter_route_contexts(client.server.config.app.routes)
        for method in route.methods or ()
    }
    assert routes - {"GET /openapi.json", "HEAD /openapi.json"} == {
        route.partition("?")[0] for route in REQUIRED_SCOPES
    }


@pytest.mark.parametrize("route", REQUIRED_SCOPES)
def test_route_accepts_only_keys_with_its_scopes(client, keys, route):
    required = REQUIRED_SCOPES[route]
    for scopes, secret in keys:
        status = client.request(*route.split(), headers=to_headers(secret)).status_code
        if required <= scopes:
            assert status in (200, 201, 204, 404, 422), scopes
        else:
            assert status == (401 if required is TOKEN_ONLY else 403), scopes
    if required:
        assert client.request(*route.split(), headers=to_headers("fvk_unknown")).status_code == 401


def test_commands_add_list_and_revoke_a_key(client):
    def run_command(arguments):
        return CliRunner().invoke(app, ["keys", *arguments.split(), "--db", str(client.store.database.file)])

    secret = run_command("add monitor --scope metrics events --scope verify").stdout.strip()

    assert client.get("/metrics", headers=to_headers(secret)).status_code == 200
    listed = json.loads(run_command("list --json").stdout.splitlines()[-1])
    assert (listed["name"], listed["scopes"]) == ("monitor", ["verify", "events", "metrics"])
    assert secret[4:].encode() not in client.store.database.file.read_bytes()
    for arguments in (
        "add monitor --scope verify",
        "add new --scope admin",
        "add FACEVOUCH_API_KEY --scope verify",
    ):
        assert run_command(arguments).exit_code == 2
    assert [run_command("remove monitor").exit_code for _ in range(2)] == [0, 2]
    assert client.get("/metrics", headers=to_headers(secret)).status_code == 401
    recorded = [event["type"] for event in client.list_events() if event.get("key_name") == "monitor"]
    assert recorded == ["key.added", "key.removed"]


def test_first_named_key_closes_a_service_that_had_none(fake_verifier):
    def check(headers):
        return client.upload("/v1/check", headers, media=LIVE).status_code

    with run_service(fake_verifier, api_key=None) as client:
        assert check({}) == 200
        headers = to_headers(add_key(client.store.database, "only", ["verify"]))
        assert (check({}), check(headers), check(headers | {"X-Forwarded-For": "192.0.2.1"})) == (
            401,
            200,
            200,
        )
        Authenticator(ServiceSettings(host="0.0.0.0", api_key=None), client.store)  # a named key suffices
        remove_key(client.store.database, "only")
        assert (check({}), check(headers)) == (401, 401)


@pytest.mark.parametrize(("sent", "is_kept"), [("trace-1:a", True), ('a" b', False), ("x" * 129, False)])
def test_only_a_well_formed_request_id_is_kept(client, sent, is_kept):
    assert (client.get("/healthz", headers={"X-Request-Id": sent}).headers["X-Request-Id"] == sent) == is_kept
