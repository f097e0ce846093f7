"""Databases that earlier releases wrote."""

import shutil
import sqlite3
import subprocess
from base64 import b64decode
from contextlib import closing

import pytest

from facevouch import People
from facevouch.recognition.matcher import get_matcher
from facevouch.storage.database import Database
from tests.service.fakes import LIVE_LEVEL, FakeVerifier
from tests.service.harness import run_service
from tests.storage.databases import create_empty_database
from tests.storage.stored.write import FIXTURE_DIRECTORY, NAMES, RESULT, create_synthetic_template


@pytest.fixture(params=sorted(FIXTURE_DIRECTORY.glob("*.db")), ids=lambda file: file.stem)
def stored(request, tmp_path):
    return shutil.copy(request.param, tmp_path)


@pytest.fixture(
    params=[
        *sorted(file.name for file in FIXTURE_DIRECTORY.glob("*.db")),
        pytest.param("0002.pgdump", marks=pytest.mark.postgresql),  # of a database that 0.3.0 wrote
    ]
)
def stored_location(request, tmp_path):
    file = FIXTURE_DIRECTORY / request.param
    if file.suffix == ".db":
        yield shutil.copy(file, tmp_path)
        return
    with create_empty_database("postgresql", tmp_path) as url:
        subprocess.run(
            ["pg_restore", "--no-owner", "--single-transaction", f"--dbname={url}", file], check=True
        )
        yield url


def read_schema(file):
    Database(file)
    with closing(sqlite3.connect(file)) as connection:
        return sorted(connection.execute("SELECT name, coalesce(sql, '') FROM sqlite_master"))


def test_latest_revision_has_a_stored_database():
    migrations = (FIXTURE_DIRECTORY.parents[2] / "src/facevouch/storage/migrations/versions").glob(
        "[0-9]*.py"
    )
    assert (FIXTURE_DIRECTORY / f"{max(migrations).name[:4]}.db").exists()


def test_migrated_schema_equals_new_schema(stored, tmp_path):
    assert read_schema(stored) == read_schema(tmp_path / "new.db")


def test_people_and_sessions_survive_migration(stored_location):
    def get_browser_headers(name):
        return {"Authorization": f"Bearer fvs_{name}"}

    grey = FakeVerifier()
    grey.face = create_synthetic_template(0)
    grey.embedder = get_matcher(grey.face)
    with People(stored_location) as people:
        assert list(people) == NAMES

    with run_service(grey, database=stored_location) as client:
        assert (
            client.upload("/v1/search", media=create_synthetic_template(1).to_bytes()).json()["matches"][0][
                "person"
            ]
            == NAMES[1]
        )
        for name in ("by-reference", "by-name"):
            assert (
                client.get("/v1/capture", headers=get_browser_headers(name)).json()["guidance"][0]["reason"]
                == "too_dark"
            )
            assert client.capture(get_browser_headers(name), LIVE_LEVEL)["tries_left"] == 1
            assert client.delete(f"/v1/sessions/{name}").json()["result"]["decision"] == "accept"
        decided = client.delete("/v1/sessions/decided").json()
        assert (decided["result"], b64decode(decided["template"])) == (
            RESULT | {"kind": "check"},
            create_synthetic_template(1).to_bytes(),
        )
        assert client.get("/v1/capture", headers=get_browser_headers("deleted")).json()["language"] == "fr"
        assert client.list_events("decision", person=NAMES[0])[-1]["decision"] == "accept"
