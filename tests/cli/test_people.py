import json
import shutil
import signal
import stat

import pytest
from PIL import Image

from facevouch import People
from facevouch.storage.index_tables import read_index_states
from tests.cli.support import parse_json_lines, run_cli, run_cli_subprocess
from tests.recognition.people import write_foreign_model
from tests.storage.databases import database_url  # noqa: F401
from tests.storage.names import NAMES
from tests.storage.templates import create_similar_template, create_template, enroll_similar_people
from tests.support import load_impostor_portrait, make_selfie_frames, write_video


@pytest.fixture(scope="module")
def files(tmp_path_factory, portrait):
    directory = tmp_path_factory.mktemp("inputs")
    Image.fromarray(portrait).save(directory / "subject.jpg")
    Image.fromarray(load_impostor_portrait()).save(directory / "impostor.jpg")
    Image.new("RGB", (64, 64), "grey").save(directory / "blank.png")
    write_video(directory / "subject.mp4", make_selfie_frames(4))
    return directory


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    monkeypatch.setenv("FACEVOUCH_DATABASE", str(tmp_path / "people.db"))
    return tmp_path / "people.db"


def test_add_search_identify_and_remove(files, zero_threshold_model):
    name = "user-17\n\x1b[2J"
    identify = ("identify", files / "subject.mp4", "--liveness", zero_threshold_model)

    assert run_cli("people", "add", name, files / "subject.jpg").stdout == "Enrolled user-17\\n\\x1b[2J\n"
    matched, unmatched, unusable = (
        run_cli("people", "search", files / each, "--json")
        for each in ("subject.mp4", "impostor.jpg", "blank.png")
    )
    assert [each.exit_code for each in (matched, unmatched, unusable)] == [0, 1, 3]
    assert [match["person"] for match in parse_json_lines(matched)[0]["matches"]] == [name]
    assert (parse_json_lines(unmatched)[0]["matches"], parse_json_lines(unusable)[0]["reasons"]) == (
        [],
        ["no_face"],
    )
    accepted = run_cli(*identify)
    assert (accepted.exit_code, accepted.stdout.splitlines()[1:]) == (0, [r"  person: user-17\n\x1b[2J"])

    assert [run_cli("people", "remove", name).exit_code for _ in range(2)] == [0, 2]
    rejected = run_cli(*identify, "--json")
    assert (rejected.exit_code, parse_json_lines(rejected)[0]["person"]) == (1, None)
    assert "Nobody is enrolled in" in rejected.stderr


def test_add_reports_duplicate_and_the_option_that_overrides_it(tmp_path):
    for seed in (0, 1):
        create_template(seed).save(tmp_path / f"{seed}.face")
    run_cli("people", "add", "first", tmp_path / "0.face")

    for name, file, cause, option in [
        ("second", "0.face", "already enrolled as 'first'", "--force"),
        ("first", "1.face", "belongs to another face", "--replace"),
    ]:
        rejected = run_cli("people", "add", name, tmp_path / file)
        assert (rejected.exit_code, cause in rejected.stderr, option in rejected.stderr) == (2, True, True)
        assert run_cli("people", "add", name, tmp_path / file, option).exit_code == 0


def test_search_lists_near_misses_and_add_reports_possible_duplicates(db, tmp_path):
    for seed in range(3):
        People(db).add(f"user-{seed}", create_template(seed))
    create_template(0).save(probe := tmp_path / "probe.face")

    (result,) = parse_json_lines(run_cli("people", "search", probe, "--candidates", 2, "--json"))
    text = run_cli("people", "search", probe, "--candidates", 2).stdout
    twin = run_cli("people", "add", "twin", probe, "--force")

    assert [candidate["is_match"] for candidate in result["candidates"]] == [True, False]
    assert (len(result["matches"]), text.count("under the threshold")) == (1, 1)
    assert twin.stderr == "possible duplicate: 1.000 user-0\n"


def test_list_and_stats_show_templates_of_other_recognisers(db, tmp_path):
    custom = ("--recognition", write_foreign_model(tmp_path))
    People(db).add("shipped", create_template(0))
    People(db).add("unknown", create_template(1, model="f" * 64))

    listed = parse_json_lines(run_cli("people", "list", "--json", *custom))
    outdated = run_cli("people", "list", "--outdated")
    (statistics,) = parse_json_lines(run_cli("people", "stats", "--json", *custom))

    assert [record["template_status"] for record in listed] == ["outdated", "unusable"]
    assert (outdated.stdout, "1 current, 0 outdated, 1 unusable" in outdated.stderr) == ("unknown\n", True)
    assert statistics["templates"] == {"current": 0, "outdated": 1, "unusable": 1}


def test_metadata_and_expiry_are_set_updated_and_shown(tmp_path):
    create_template(0).save(file := tmp_path / "0.face")
    run_cli("people", "add", "user-17", file, "--metadata", "consent=a=b", "--expires", "2999-01-01")

    shown = json.loads(run_cli("people", "show", "user-17").stdout)
    (updated,) = parse_json_lines(run_cli("people", "update", "user-17", "--no-expiry", "--json"))

    assert (shown["metadata"], shown["expires"]) == ({"consent": "a=b"}, "2999-01-01T00:00:00+00:00")
    assert (updated["metadata"], "expires" in updated) == (shown["metadata"], False)
    for options in ([], ["--metadata", "a"], ["--expires", "soon"], ["--expires", "2001-01-01"]):
        assert run_cli("people", "update", "user-17", *options).exit_code == 2
    assert run_cli("people", "show", "nobody").exit_code == 2


def test_stats_prints_the_measured_rate_and_the_thresholds(db):
    with People(db) as people:
        assert "not measured under 30 people" in run_cli("people", "stats").stdout
        enroll_similar_people(people, create_template(0))

    (statistics,), text = (
        parse_json_lines(run_cli("people", "stats", "--json")),
        run_cli("people", "stats").stdout,
    )

    assert (statistics["size"], statistics["false_match_rate"]) == (32, 1)
    assert "100.000%" in text
    assert f"{statistics['search_thresholds'][0]:.3f}" in text


def test_live_enrolment_rejects_a_photo(files, db, tmp_path):
    for command in (("people", "add", "user-17"), ("enroll", "--out", tmp_path / "subject.face")):
        rejected = run_cli(*command, files / "subject.jpg", "--live")
        assert (rejected.exit_code, "Record a video" in rejected.stderr) == (2, True)

    assert (len(People(db)), (tmp_path / "subject.face").exists()) == (0, False)


def test_threshold_option_applies_and_is_validated(files):
    photo = files / "subject.jpg"
    strict = run_cli("check", photo, "--liveness-threshold", 0.999, "--json")

    assert (strict.exit_code, parse_json_lines(strict)[0]["threshold"]) == (1, 0.999)
    assert (
        parse_json_lines(run_cli("compare", photo, photo, "--match-threshold", 0.9, "--json"))[0]["threshold"]
        == 0.9
    )
    for threshold in ("nan", "0.1", "inf"):
        rejected = run_cli("verify", photo, "--reference", photo, "--match-threshold", threshold)
        assert (rejected.exit_code, "must be a number from" in rejected.stderr) == (2, True)


def test_import_reports_failures_and_continues(files, db, tmp_path):
    photo_directory = tmp_path / "staff"
    for target, source in {
        "a/1.jpg": "subject.jpg",
        "a/2.png": "blank.png",
        "a/.hidden.jpg": "impostor.jpg",
        "b.c.jpg": "subject.jpg",
        "mixed/1.jpg": "subject.jpg",
        "mixed/2.jpg": "impostor.jpg",
        "z.jpg": "impostor.jpg",
    }.items():
        (photo_directory / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(files / source, photo_directory / target)
    (photo_directory / "notes.txt").write_text("no photo")

    result = run_cli("people", "import", photo_directory, "--json")

    (summary,) = parse_json_lines(result)
    assert (result.exit_code, summary["added"], summary["refused"]) == (2, 2, 3)
    assert [(problem["person"], problem["result"]) for problem in summary["problems"]] == [
        ("a", "bad_photo"),
        ("b.c", "refused"),
        ("mixed", "refused"),
        ("notes", "bad_photo"),
        ("notes", "refused"),
    ]
    assert list(People(db)) == ["a", "z"]


def test_killed_import_is_atomic_per_person_and_resumable(database_url, tmp_path):  # noqa: F811
    for seed in range(6):
        for photo in range(2):
            create_similar_template(create_template(seed), 0.9, 2 * seed + photo).save(
                tmp_path / f"staff/user-{seed}/{photo}.face"
            )
    command = ("people", "import", tmp_path / "staff", "--db", database_url)
    kill_during_fourth_insert = """
import itertools, os, sqlalchemy
count = itertools.count(1)
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith("INSERT INTO templates") and next(count) == 4:
        os.kill(os.getpid(), 9)
"""

    assert run_cli_subprocess(*command, before=kill_during_fourth_insert).returncode == -signal.SIGKILL
    people = People(database_url)
    assert (len(people), list(people)) == (3, ["user-0", "user-1", "user-2"])

    assert run_cli(*command).stdout == "Added 3, skipped 3 already enrolled, and refused 0.\n"
    for seed, person in enumerate(people.everyone()):
        assert (
            person.template.vector @ create_template(seed).vector > 0.93
        )  # more similar than either photo alone


def test_export_round_trips_to_another_database(database_url, db, tmp_path):  # noqa: F811
    people, file = People(db), tmp_path / "people.jsonl"
    for seed, name in enumerate(NAMES):
        people.add(name, create_template(seed // 2), force=True)  # twins
    people.add(NAMES[0], create_similar_template(create_template(0), 0.8), force=True)

    run_cli("people", "export", "--out", file)
    result = run_cli("people", "import", file, "--db", database_url)

    def read_people(location):
        return [(each.name, each.added, each.content, each.weight) for each in People(location).everyone()]

    assert (result.exit_code, read_people(database_url)) == (0, read_people(db))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [json.loads(line)["person"] for line in file.read_text("ascii").splitlines()] == NAMES
    assert [line["person"] for line in parse_json_lines(run_cli("people", "list", "--json"))] == NAMES
    listed = run_cli("people", "list").stdout.splitlines()
    assert len(listed) == len(NAMES)
    assert all(map(str.isprintable, listed))


def test_import_checks_export_against_enrolled_people(db, tmp_path):
    file, target = tmp_path / "people.jsonl", People(tmp_path / "target.db")
    for seed in (0, 1):
        People(db).add(f"user-{seed}", create_template(seed))
    target.add("resident", create_template(0))
    run_cli("people", "export", "--out", file)
    (tmp_path / "truncated.jsonl").write_bytes(file.read_bytes()[:-99])

    truncated, complete = (
        run_cli("people", "import", tmp_path / name, "--db", target.database.file)
        for name in ("truncated.jsonl", file)
    )

    assert (truncated.exit_code, "Line 2" in truncated.stderr) == (2, True)
    assert complete.stdout == "Added 1, skipped 0 already enrolled, and refused 1.\n"
    assert list(target) == ["resident", "user-1"]


def test_export_does_not_overwrite_the_database(db):
    People(db).add("user-17", create_template(0))

    assert run_cli("people", "export", "--out", db).exit_code == 2
    assert list(People(db)) == ["user-17"]


def test_check_imports_no_database_library(files):
    block_imports = "import sys; sys.modules['sqlalchemy'] = sys.modules['alembic'] = None"

    assert run_cli_subprocess("check", files / "subject.jpg", before=block_imports).returncode == 0


def test_duplicates_lists_forced_enrolments(db):
    with People(db) as people:
        for name, seed in (("first", 0), ("other", 1), ("second\t", 0)):
            people.add(name, create_template(seed), force=True)

    listed = run_cli("people", "duplicates")
    (record,) = parse_json_lines(run_cli("people", "duplicates", "--json"))

    assert (listed.exit_code, listed.stdout) == (0, "1.000\tmatch\tfirst\tsecond\\t\n")
    assert (record["first"], record["second"]) == ("first", "second\t")
    assert record["score"] > record["threshold"]


def test_index_needs_postgresql_and_then_follows_add(database_url, tmp_path):  # noqa: F811
    with People(database_url) as people:
        people.add("first", create_template(0))
        create_template(1).save(file := tmp_path / "second.template")

        indexed = run_cli("people", "index", "--db", database_url)
        added = run_cli("people", "add", "second", file, "--db", database_url)

        assert (indexed.exit_code, added.exit_code) == (2 if people.database.is_sqlite else 0, 0)
        with people.database.read() as connection:
            counts = [sum(state.counts.values()) for state in read_index_states(connection).values()]
        assert counts == ([] if people.database.is_sqlite else [2])
