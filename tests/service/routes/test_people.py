"""The routes of enrolled people, and sessions that refer to them."""

from base64 import b64decode
from dataclasses import replace
from urllib.parse import quote

import pytest

from facevouch import People
from facevouch.decision import TemplateUpgrade
from facevouch.service.people_schemas import EnrolledPerson, PeoplePage, PersonExport, SearchResult
from facevouch.service.schemas import DuplicateBody, SessionState
from facevouch.storage import session_repository
from tests.service.fakes import ATTACK, ATTACK_LEVEL, LIVE, LIVE_LEVEL, PHOTO, WRONG_MOVE_LEVEL, make_frame
from tests.service.harness import run_service
from tests.service.people_requests import get_person_url, list_names, put_person
from tests.storage.templates import create_template, create_template_with_score, enroll_similar_people


@pytest.fixture
def client(fake_verifier, database_url):
    with run_service(fake_verifier, database=database_url) as client:
        yield client


def run_session(client, level=LIVE_LEVEL, reference=None, **parameters):
    path, token_headers = client.create_session(reference, **parameters)
    client.capture(token_headers, level)
    return SessionState.model_validate_json(client.delete(path).content)


def test_name_may_be_any_text(client):
    special_names = [
        "a",
        "a\n",
        "a/",
        "/a/../b",
        "..",
        "a?b#c",
        "%2F",
        " ",
        "\0",
        "<b>Zoë 王</b>",
        "'; DROP TABLE people",
    ]

    assert [put_person(client, name, seed).status_code for seed, name in enumerate(special_names)] == [
        201
    ] * len(special_names)

    assert (
        list_names(client)
        == [client.get(get_person_url(name)).json()["name"] for name in special_names]
        == special_names
    )
    assert [client.delete(get_person_url(name)).status_code for name in special_names] == [204] * len(
        special_names
    )
    assert (
        client.get(get_person_url("a")).status_code == client.delete(get_person_url("a")).status_code == 404
    )
    assert put_person(client, "", 0).status_code == client.delete(get_person_url("")).status_code == 422


@pytest.mark.parametrize("name", [".", "..", "a/../b&name=c+d"])
def test_query_parameter_addresses_names_that_browsers_resolve_in_a_path(client, name):
    url = f"/v1/person?name={quote(name, safe='')}"

    assert client.put(url, files={"photos": create_template(0).to_bytes()}).status_code == 201
    assert [client.get(url).json()["name"]] == list_names(client) == [name]
    assert [client.delete(url).status_code for _ in range(2)] == [204, 404]
    assert client.get("/v1/person").status_code == client.get("/v1/person?name=").status_code == 422


def test_url_that_is_not_utf8_is_rejected(client):
    put_person(client, "Ren\ufffd", 0)

    responses = [
        client.put("/v1/people/Ren%E9", files={"photos": create_template(0).to_bytes()}),
        client.get("/v1/people/Ren%E9"),
        client.post("/v1/sessions?person=Ren%E9"),
        client.post("/v1/sessions?enroll=Ren%E9"),
        client.delete("/v1/people/Ren%E8"),
        client.delete("/v1/person?name=Ren%E8"),
    ]

    assert [(response.status_code, "UTF-8" in response.text) for response in responses] == [(422, True)] * 6
    assert list_names(client) == ["Ren\ufffd"]


@pytest.mark.parametrize(
    "parameters", [{"enroll": "alice"}, {"person": "alice"}, {"identify": True}, {"enroll": "duplicate"}, {}]
)
def test_removal_redacts_sessions_that_name_or_show_the_person(client, parameters):
    put_person(client, "alice", 0)
    path, token_headers = client.create_session(keep_picture=True, keep_template=True, **parameters)
    client.capture(token_headers, LIVE_LEVEL)
    assert client.get(path).json()["picture"]

    assert client.delete(get_person_url("alice")).status_code == 204

    state = client.get(path).json()
    assert state["status"] == "expired"
    assert [state[key] for key in ("result", "enrolment", "picture", "template")] == [None] * 4


@pytest.mark.parametrize("is_enrolled", [False, True])
@pytest.mark.parametrize("is_streaming", [False, True])
def test_removal_cancels_pending_enrolment(client, is_enrolled, is_streaming):
    if is_enrolled:
        put_person(client, "alice", 0)
    _, token_headers = client.create_session(enroll="alice")

    if not is_streaming:
        client.delete(get_person_url("alice"))
    with client.open_stream(token_headers) as camera:
        client.delete(get_person_url("alice"))
        last_message = camera.send_frames(LIVE_LEVEL)

    assert (last_message.get("code"), list_names(client)) == ("token", [])


def test_pagination_lists_each_person_once_including_a_non_unicode_name(client, database_url):
    enrolled = ["user-1", "user-2", "user-3", "from a directory \udce9"]
    with People(database_url) as people:
        for seed, name in enumerate(enrolled):
            people.add(name, create_template(seed))

    first = client.get("/v1/people?limit=2")
    second = client.get(f"/v1/people?limit=2&after={first.json()['next']}").json()

    assert PeoplePage.model_validate_json(first.content).total == 4
    assert [person["name"] for person in first.json()["people"] + second["people"]] == enrolled
    assert second["next"] is None
    assert client.get(f"/v1/people?after={2**63}").status_code == 422


def test_duplicates_are_rejected_unless_forced_or_replaced(client):
    put_person(client, "user-1", 1)

    same_face, same_name = put_person(client, "user-2", 1), put_person(client, "user-1", 2)

    assert (same_face.status_code, same_name.status_code, list_names(client)) == (409, 409, ["user-1"])
    assert DuplicateBody.model_validate_json(same_face.content).matches[0].person == "user-1"
    assert (
        put_person(client, "user-1", 1).status_code
        == put_person(client, "user-1", 2, replace=True).status_code
        == 200
    )
    assert put_person(client, "twin", 2, force=True).status_code == 201
    matches = client.upload("/v1/search", media=create_template(2).to_bytes()).json()["matches"]
    assert {match["person"] for match in matches} == {"user-1", "twin"}


def test_put_of_a_photo_that_barely_matches_needs_force(client, fake_verifier):
    put_person(client, "alice", 0)
    template = create_template_with_score(create_template(0), fake_verifier.embedder.get_threshold(0) + 0.05)
    files = {"photos": template.to_bytes()}

    assert client.put(get_person_url("alice"), files=files).status_code == 409
    assert client.put(get_person_url("alice"), files=files, params={"force": True}).status_code == 200


def test_session_for_a_person_and_metrics_follow_the_gallery(client, fake_verifier, database_url):
    assert "facevouch_false_match_rate NaN" in client.get("/metrics").text
    with People(database_url) as people:
        enroll_similar_people(people, create_template(0))
        similar = people.get("similar-0").template
    fake_verifier.face = create_template_with_score(similar, fake_verifier.embedder.get_threshold(0) + 0.05)

    assert run_session(client, person="similar-0").result["decision"] == "reject"
    assert "facevouch_false_match_rate 1.0" in client.get("/metrics").text


def test_session_verifies_against_a_name_or_identifies(client, fake_verifier):
    put_person(client, "user-0", 0), put_person(client, "user-1", 1)

    assert run_session(client, person="user-0").result["decision"] == "accept"
    assert run_session(client, person="user-1").result["decision"] == "reject"
    assert run_session(client, identify=True).result["person"] == "user-0"
    assert run_session(client, ATTACK_LEVEL, identify=True).result["person"] is None
    path, token_headers = client.create_session(identify=True, challenge=False)
    client.upload("/v1/capture", token_headers, media=LIVE)
    assert client.get(path).json()["result"]["person"] == "user-0"


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize("when", ["before the attempt", "during the attempt", "before the backend reads"])
def test_removed_person_is_not_accepted(client, when, is_replaced):
    def remove_if(moment):
        if moment == when:
            client.delete(get_person_url("user-0"))
            if is_replaced:
                put_person(client, "user-0", 1)

    put_person(client, "user-0", 0)
    path, token_headers = client.create_session(person="user-0", keep_template=True)
    remove_if("before the attempt")
    with client.open_stream(token_headers) as camera:
        remove_if("during the attempt")
        camera.send_frames(LIVE_LEVEL)
    remove_if("before the backend reads")

    for response in (client.get(path).json(), client.delete(path).json()):
        assert (response["status"], response["result"], response["template"]) == ("expired", None, None)
    assert client.get("/v1/capture", headers=token_headers).status_code == 401


def test_identified_person_is_not_named_after_removal(client):
    put_person(client, "user-0", 0)
    path, token_headers = client.create_session(identify=True)
    client.capture(token_headers, LIVE_LEVEL)
    client.delete(get_person_url("user-0"))
    assert client.delete(path).json()["result"] is None


def test_session_enrolls_only_on_a_pass_and_reports_duplicates_only_to_the_backend(client):
    for level, reference in (
        (ATTACK_LEVEL, None),
        (WRONG_MOVE_LEVEL, None),
        (LIVE_LEVEL, create_template(1).to_bytes()),
    ):
        assert run_session(client, level, reference, enroll="user-0").enrolment is None
    path, token_headers = client.create_session(enroll="user-0", challenge=False)
    client.upload("/v1/capture", token_headers, media=ATTACK)
    assert list_names(client) == []

    end_messages = []
    for name in ("user-0", "second account"):
        path, token_headers = client.create_session(PHOTO, enroll=name)
        end_messages.append(client.capture(token_headers, LIVE_LEVEL))

    rejection = SessionState.model_validate_json(client.delete(path).content).enrolment
    assert (rejection.enrolled, rejection.matches[0].person, list_names(client)) == (
        False,
        "user-0",
        ["user-0"],
    )
    assert end_messages[0] == end_messages[1]


def test_enrolment_and_result_are_stored_atomically(client, monkeypatch):
    path, token_headers = client.create_session(enroll="user-0")
    with client.open_stream(token_headers) as camera:
        client.delete(path)
        assert camera.send_frames(LIVE_LEVEL)["code"] == "token"
    with client.open_stream(client.create_session(enroll="user-0")[1]) as camera:
        monkeypatch.setattr(session_repository.Session, "apply_outcome", lambda *_: 1 / 0)
        assert camera.send_frames(LIVE_LEVEL)["code"] == "unavailable"
    assert client.upload("/v1/search", media=PHOTO).json()["matches"] == list_names(client) == []


def test_picture_and_template_are_kept_only_on_request(client):
    plain, picture, template = (
        run_session(client, **options) for options in ({}, {"keep_picture": True}, {"keep_template": True})
    )
    assert plain.picture is plain.template is picture.template is template.picture is None
    assert (b64decode(picture.picture), b64decode(template.template)) == (
        make_frame(LIVE_LEVEL),
        create_template(0).to_bytes(),
    )


def test_ambiguous_or_invalid_session_options_are_rejected(client):
    put_person(client, "user-0", 0)
    rejected = {
        "person=": 422,
        "enroll=": 422,
        "identify=": 422,
        "person=nobody": 404,
        "person=nobody&person=user-0": 422,
        "person=user-0&identify=true": 422,
        "person=user-0&enroll=user-1": 422,
        "language=<b>": 422,
    }
    assert {query: client.post(f"/v1/sessions?{query}").status_code for query in rejected} == rejected
    assert client.upload("/v1/sessions?person=user-0", reference=PHOTO).status_code == 422


def test_search_lists_candidates_and_enrolment_reports_possible_duplicates(client):
    for seed in range(3):
        content = create_template(seed).to_bytes()
        assert (
            client.put(f"/v1/people/user-{seed}", files={"photos": content}).json()["possible_duplicates"]
            == []
        )

    result = SearchResult.model_validate_json(client.upload("/v1/search?candidates=2", media=PHOTO).content)
    twin = EnrolledPerson.model_validate_json(
        client.put("/v1/people/twin?force=true", files={"photos": PHOTO}).content
    )

    assert [candidate.is_match for candidate in result.candidates] == [True, False]
    assert [match.person for match in result.matches + twin.possible_duplicates] == ["user-0"] * 2
    assert list(client.upload("/v1/search", media=PHOTO).json()) == ["matches"]
    assert client.upload("/v1/search?candidates=0", media=PHOTO).status_code == 422


def test_metadata_and_expiry_are_stored_changed_and_exported(client):
    url, expires = "/v1/person", "2999-01-01T00:00:00+00:00"
    options = {"name": "a/b", "metadata": '{"consent": "form-1"}', "expires": "2999-01-01T02:00:00+02:00"}

    added = client.put(url, params=options, files={"photos": PHOTO}).json()
    exported = PersonExport.model_validate_json(client.get(f"{url}/export?name=a/b").content)
    changed = client.patch("/v1/people/a/b?no_expiry=true").json()
    cleared = client.patch(url, params={"name": "a/b", "metadata": "{}"}).json()

    assert (added["metadata"], added["expires"]) == ({"consent": "form-1"}, expires)
    assert (exported.metadata, b64decode(exported.template)) == (
        added["metadata"],
        create_template(0).to_bytes(),
    )
    assert (changed["metadata"], changed["expires"], cleared["metadata"]) == (added["metadata"], None, {})
    assert (
        client.get(f"{url}/export?name=c").status_code
        == client.patch(f"{url}?name=c&no_expiry=1").status_code
        == 404
    )
    for invalid in (
        {},
        {"metadata": "[]"},
        {"metadata": '{"a": 1}'},
        {"metadata": f'{{"a": "{"x" * 4096}"}}'},
        {"expires": "2999-01-01T00:00:00"},
        {"expires": "2001-01-01T00:00:00Z"},
        {"expires": "9999-12-31T23:59:59-23:00"},
        {"expires": expires, "no_expiry": True},
    ):
        assert client.patch(url, params={"name": "a/b"} | invalid).status_code == 422


def test_session_stores_the_template_upgrade_of_its_verdict(client, fake_verifier, monkeypatch):
    put_person(client, "user-0", 0)
    verify, new_template = fake_verifier.verify, create_template_with_score(fake_verifier.face, 0.9)

    def verify_with_upgrade(media, reference):
        return replace(verify(media, reference), upgrade=TemplateUpgrade(reference, new_template))

    monkeypatch.setattr(fake_verifier, "verify", verify_with_upgrade)

    assert run_session(client, person="user-0").result["decision"] == "accept"
    assert (
        b64decode(client.get("/v1/person/export?name=user-0").json()["template"]) == new_template.to_bytes()
    )


def test_person_of_an_unavailable_recogniser_is_listed_and_can_be_enrolled_again(fake_verifier, database_url):
    with People(database_url) as people:
        people.add("user-0", create_template(0, model="0" * 64))

    with run_service(fake_verifier, database=database_url) as client:
        (listed,) = client.get("/v1/people").json()["people"]
        assert 'facevouch_templates{status="unusable"} 1.0' in client.get("/metrics").text
        session = client.post("/v1/sessions?person=user-0")
        conflict = client.put("/v1/people/user-0", files={"photos": PHOTO})
        replaced = client.put("/v1/people/user-0?replace=true", files={"photos": PHOTO})

        assert (listed["template_status"], replaced.json()["template_status"]) == ("unusable", "current")
        assert (session.status_code, conflict.status_code) == (422, 409)
        assert "Enroll the person again" in session.json()["error"]
        assert run_session(client, person="user-0").result["decision"] == "accept"
