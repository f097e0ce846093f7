"""A person's metadata, expiry and events."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from facevouch import People
from facevouch.decision import TemplateUpgrade
from facevouch.errors import DuplicateError, PersonError
from facevouch.recognition.matcher import get_matcher
from facevouch.storage.events import list_events
from facevouch.storage.export_file import write_export
from facevouch.storage.importer import Importer
from tests.storage.templates import create_template

MATCHER = get_matcher(create_template(0))
METADATA = {"consent": "form-2041", "note": "Zoë \0 \udc80"}
EXPIRES = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)


@pytest.fixture
def people(database_url):
    with People(database_url) as people:
        people.add("visitor", create_template(0), metadata=METADATA, expires=EXPIRES)
        people.add("resident", create_template(1))
        yield people


@pytest.fixture
def pass_expiry(monkeypatch):
    clock = SimpleNamespace(time=lambda: time.time() + 2 * 86_400)
    return lambda: monkeypatch.setattr("facevouch.storage.person.time", clock)


def read_events(people):
    with people.database.read() as connection:
        return [(event["type"], event["person"]) for event in list_events(connection, 0, None, None)]


def get_record(people):
    person = people.get("visitor")
    return person.metadata, person.expires


def test_record_survives_an_added_photo_and_an_upgrade_but_not_a_replacement(people):
    people.add("visitor", create_template(0))
    people.upgrade_template("visitor", TemplateUpgrade(people.get("visitor").template, create_template(0)))
    assert get_record(people) == (METADATA, EXPIRES)

    people.update("visitor", metadata={"consent": "form-2"})
    assert get_record(people) == ({"consent": "form-2"}, EXPIRES)
    people.add("visitor", create_template(0), replace=True)
    assert get_record(people) == ({}, None)
    assert people.update("nobody", expires=None) is None


def test_each_change_has_one_event_which_erasure_anonymises(people):
    people.add("visitor", create_template(0))
    people.upgrade_template("visitor", TemplateUpgrade(people.get("visitor").template, create_template(0)))
    people.update("visitor", expires=None)
    people.add("visitor", create_template(0), replace=True)
    with pytest.raises(DuplicateError):
        people.add("visitor", create_template(1))
    types = [f"person.{change}" for change in ("added", "updated", "upgraded", "updated", "replaced")]
    assert [event["type"] for event in people.export_person("visitor")["events"]] == types

    people.remove("visitor")

    assert [name for _, name in read_events(people) if name] == ["resident"]
    assert (read_events(people)[-1], people.export_person("visitor")) == (("person.erased", None), None)


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": {"count": 1}},
        {"metadata": "text"},
        {"metadata": {"long": "é" * 2048}},
        {"expires": "2999-01-01"},
        {"expires": datetime(2999, 1, 1)},
        {"expires": datetime(2001, 1, 1, tzinfo=UTC)},
    ],
)
def test_invalid_metadata_or_expiry_enrolls_nobody(options):
    people = People(":memory:")

    with pytest.raises(PersonError, match=next(iter(options))):
        people.add("visitor", create_template(0), **options)

    assert len(people) == 0


@pytest.mark.parametrize(
    "trigger",
    [
        pytest.param(lambda people, url: People(url).close(), id="open"),
        pytest.param(lambda people, url: people.find_matches(MATCHER, create_template(0)), id="search"),
        pytest.param(lambda people, url: people.add("resident", create_template(1)), id="add"),
    ],
)
def test_expired_person_is_hidden_at_once_and_then_erased(people, database_url, pass_expiry, trigger):
    pass_expiry()
    assert (list(people), len(people), people.get("visitor")) == (["resident"], 1, None)
    assert people.export_person("visitor") is people.update("visitor", expires=None) is None

    assert not trigger(people, database_url)

    assert ("person.expired", None) in read_events(people)
    assert "visitor" not in {name for _, name in read_events(people)}
    assert people.purge_expired() == 0
    if people.database.file:
        assert b"form-2041" not in people.database.file.read_bytes()


@pytest.mark.parametrize("name", ["visitor", "other"])
def test_expired_person_who_is_not_yet_erased_does_not_block_an_enrolment(people, pass_expiry, name):
    pass_expiry()

    with people.database.begin(exclusive=True) as connection:
        assert people.add(name, create_template(0), connection=connection)

    assert (people.get(name).metadata, people.get(name).expires) == ({}, None)


def test_exports_keep_the_record_and_do_not_restore_an_expired_person(people, tmp_path, pass_expiry):
    write_export(people, everyone := tmp_path / "everyone.jsonl")
    (one_person := tmp_path / "visitor.json").write_text(json.dumps(people.export_person("visitor")))

    for path in (everyone, one_person):
        list(Importer(destination := People(":memory:"), MATCHER).import_export(path))
        assert get_record(destination) == (METADATA, EXPIRES)
        assert read_events(destination)[0] == ("person.added", "visitor")

    pass_expiry()
    results = Importer(People(":memory:"), MATCHER).import_export(everyone)
    assert [result.result for result in results] == ["refused", "added"]
