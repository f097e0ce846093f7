"""`people export`, `people import` and `enroll --out` neither lose nor expose stored data."""

import json
import shutil
import signal
import stat
from pathlib import Path

import pytest

from facevouch import People
from facevouch.recognition.matcher import get_matcher
from tests.cli.support import parse_json_lines, run_cli, run_cli_subprocess
from tests.storage.databases import database_url  # noqa: F401
from tests.storage.templates import create_similar_template, create_template, create_template_with_score


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACEVOUCH_DATABASE", str(tmp_path / "people.db"))


def create_export(stem, **seeds):
    """Enroll one synthetic face for each name into STEM.db, and export it to STEM.jsonl."""
    with People(f"{stem}.db") as people:
        for name, seed in seeds.items():
            people.add(name, create_template(seed), force=True)
    assert run_cli("people", "export", "--db", f"{stem}.db", "--out", f"{stem}.jsonl").exit_code == 0
    return Path(f"{stem}.jsonl")


def convert_to_release_03(export):
    """Release 0.3 wrote the same lines without `snapshot`."""
    records = map(json.loads, export.read_text().splitlines())
    keys = ("person", "added", "template", "weight")
    export.write_text("".join(json.dumps({key: record[key] for key in keys}) + "\n" for record in records))


def run_import(source, *options):
    """Return the number of people added, the number skipped, and each refused name's error."""
    result = run_cli("people", "import", source, "--json", *options)
    (summary,) = parse_json_lines(result)
    errors = {each["person"]: each["error"] for each in summary["problems"] if each["result"] == "refused"}
    assert (result.exit_code, summary["refused"]) == (2 if errors else 0, len(errors))
    return summary["added"], summary["skipped"], errors


@pytest.mark.parametrize(
    "command",
    [
        ["people", "export", "--out", "backup.jsonl"],
        ["people", "list"],
        ["people", "remove", "alice"],
        ["people", "search", "alice.face"],
        ["identify", "alice.face"],
    ],
    ids=" ".join,
)
def test_only_enrolment_creates_a_database(command):
    backup = create_export("backup", alice=0).read_bytes()
    create_template(0).save("alice.face")

    result = run_cli(*command, "--db", "typo/typo.db")

    assert (result.exit_code, "typo.db does not exist" in result.stderr) == (2, True)
    assert (Path("typo").exists(), Path("backup.jsonl").read_bytes()) == (False, backup)


@pytest.mark.parametrize("names", [[], ["bob"]])
def test_export_requires_replace_to_overwrite_another_databases_export(names):
    backup, people = create_export("backup", alice=0), People()
    content = backup.read_bytes()
    for name in names:
        people.add(name, create_template(1))

    assert run_cli("people", "export", "--out", backup).exit_code == 2
    assert backup.read_bytes() == content
    assert run_cli("people", "export", "--out", backup, "--replace").exit_code == 0
    assert len(backup.read_text().splitlines()) == len(names)


def test_export_overwrites_own_export_after_everyone_in_it_is_erased():
    backup = create_export("people", alice=0)
    People().remove("alice")

    assert (run_cli("people", "export", "--out", backup).exit_code, backup.read_bytes()) == (0, b"")


@pytest.mark.parametrize("options", [[], ["--replace"]])
def test_export_never_overwrites_other_json_lines(options):
    People().add("alice", create_template(0))
    content = '{"person": "alice", "at": "2027-01-04T08:00:00+00:00"}\n'
    Path("attendance.jsonl").write_text(content)

    result = run_cli("people", "export", "--out", "attendance.jsonl", *options)

    assert (result.exit_code, "is not an export" in result.stderr) == (2, True)
    assert Path("attendance.jsonl").read_text() == content


@pytest.mark.parametrize("output_exists", [False, True])
@pytest.mark.parametrize("command", [["people", "export"], ["enroll", "alice.face"]], ids=" ".join)
def test_output_is_private_and_stale_temporary_copies_are_deleted(command, output_exists):
    People().add("alice", create_template(0))
    create_template(0).save("alice.face")
    output, stale_copy = Path("out[1]"), Path(".partial-abc/out[1]")
    stale_copy.parent.mkdir()
    stale_copy.write_bytes(create_template(0).to_bytes())
    if output_exists:
        output.touch()
        output.chmod(0o644)

    assert run_cli(*command, "--out", output).exit_code == 0
    assert (stat.S_IMODE(output.stat().st_mode), stale_copy.parent.exists()) == (0o600, False)


def test_killed_export_leaves_only_the_previous_export():
    backup = create_export("people", alice=0, bob=1)
    content = backup.read_bytes()
    kill_before_rename = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)"

    process = run_cli_subprocess("people", "export", "--out", backup, before=kill_before_rename)

    assert process.returncode == -signal.SIGKILL
    assert sorted(path.name for path in Path().iterdir()) == ["people.db", "people.jsonl"]
    assert backup.read_bytes() == content


@pytest.mark.parametrize("is_release_03", [False, True])
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_concatenated_exports_report_a_name_with_two_faces(is_release_03, options):
    joined = Path("joined.jsonl")
    exports = create_export("a", alice=0, bob=1), create_export("b", alice=2, bob=1, carol=3)
    joined.write_bytes(b"".join(export.read_bytes() for export in exports))
    if is_release_03:
        convert_to_release_03(joined)

    added_count, skipped_count, errors = run_import(joined, *options)

    assert (added_count, skipped_count, list(errors)) == (3, 1, ["alice"])
    assert "belongs to another face" in errors["alice"]
    assert (len(People()), People().get("alice").content) == (3, create_template(0).to_bytes())


def test_concatenated_exports_are_checked_against_each_other_but_keep_their_twins(database_url):  # noqa: F811
    exports = create_export("a", alice=0), create_export("b", alias=0, twin_1=1, twin_2=1)
    Path("joined.jsonl").write_bytes(b"".join(export.read_bytes() for export in exports))

    _, _, errors = run_import("joined.jsonl", "--db", database_url)

    assert "already enrolled as 'alice'" in errors["alias"]
    assert list(People(database_url)) == ["alice", "twin_1", "twin_2"]


def test_import_refuses_a_face_enrolled_under_a_name_that_the_export_also_uses():
    People().add("bob", create_template(0))

    added_count, skipped_count, errors = run_import(create_export("a", alice=0, bob=1))

    assert (added_count, skipped_count, list(People())) == (0, 0, ["bob"])
    assert "already enrolled as 'bob'" in errors["alice"]
    assert "belongs to another face" in errors["bob"]


def test_release_03_export_with_twins_imports_whole_and_resumes():
    export = create_export("a", twin_1=0, twin_2=0, bob=1)
    convert_to_release_03(export)
    People().add("twin_1", create_template(0))
    People().add("resident", create_template(2))

    assert run_import(export) == (2, 1, {})
    assert run_import(export) == (0, 3, {})


def test_directory_import_skips_only_the_same_face():
    for seed, name in enumerate(["alice", "bob"]):
        People().add(name, create_template(seed))
    create_similar_template(create_template(0), 0.9).save("staff/alice.face")
    create_template(2).save("staff/bob.face")

    added_count, skipped_count, errors = run_import("staff")

    assert (added_count, skipped_count, list(errors)) == (0, 1, ["bob"])


@pytest.mark.parametrize("source", ["a.jsonl", "staff"])
def test_import_restores_an_erased_person_only_on_request(database_url, source):  # noqa: F811
    create_export("a", alice=0, bob=1)
    create_template(0).save("staff/alice.face")
    create_template(1).save("staff/bob.face")
    run_import(source, "--db", database_url)
    People(database_url).remove("alice")

    for options in ([], ["--force"]):
        _, _, errors = run_import(source, "--db", database_url, *options)
        assert list(People(database_url)) == ["bob"]
        assert "was erased" in errors["alice"]
    assert run_import(source, "--db", database_url, "--restore-erased") == (1, 1, {})


@pytest.mark.parametrize(
    "rewrite_line",
    [
        lambda line: f"\ufeff{line}\r\n",
        lambda line: json.dumps(json.loads(line), sort_keys=True, separators=(",", ":")) + "\n",
        lambda line: f"\n {line} \n\n",
    ],
    ids=["bom_and_crlf", "sorted_keys", "whitespace"],
)
def test_reformatted_export_is_imported_and_can_be_overwritten(rewrite_line):
    export = create_export("a", alice=0, bob=1)
    export.write_bytes("".join(map(rewrite_line, export.read_text().splitlines())).encode())

    assert run_import(export) == (2, 0, {})
    assert People().page() == People("a.db").page()
    assert run_cli("people", "export", "--out", export).exit_code == 0


def test_directory_import_ignores_system_files():
    create_template(0).save("staff/alice/1.face")
    for directory in ("staff", "staff/alice"):
        for name in ("Thumbs.db", "desktop.ini", "Desktop.ini", ".DS_Store", "1.face:Zone.Identifier"):
            Path(directory, name).write_text("metadata")
    shutil.copytree("staff/alice", "staff/__MACOSX")

    (summary,) = parse_json_lines(run_cli("people", "import", "staff", "--json"))

    assert summary == {"added": 1, "skipped": 0, "refused": 0, "problems": []}


def test_import_does_not_treat_a_face_that_barely_matches_as_already_enrolled():
    export, template = create_export("backup", alice=0), create_template(0)
    with People() as people:
        people.add(
            "alice", create_template_with_score(template, get_matcher(template).get_threshold(0) + 0.05)
        )

    added, skipped, errors = run_import(export)

    assert (added, skipped, list(errors)) == (0, 0, ["alice"])
