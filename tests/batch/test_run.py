"""Batches on this machine, with a stub in place of the models."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from facevouch.batch.job import Task
from facevouch.batch.locations import parse_location
from facevouch.batch.output_directory import OutputDirectory
from facevouch.batch.run import run_batch
from facevouch.errors import DataError, ModelError, SetupError
from tests.batch.support import ROOT, StubOptions, read_rows, run_driver, wait_until, write_files

OUTPUT = Path("out")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def run_stub(inputs="in", output_directory="out", retry_errors=False, **options):
    return run_batch(
        inputs, output_directory, StubOptions(**options), worker_count=1, retry_errors=retry_errors
    )


def get_outcomes(output_directory=OUTPUT):
    return sorted((row["input"], row.get("decision", "error")) for row in read_rows(output_directory))


def test_every_file_of_a_tree_gets_one_row():
    undecodable_name = os.fsdecode(b"\xff\n.mp4")
    files = {"a.mp4": "live", "x/y/b": "attack", undecodable_name: "retry", "bad.mp4": "corrupt", "c": "bug"}
    write_files(Path("in"), files | {".hidden": "live", "x/Thumbs.db": "live"})
    Path("in/x/cycle").symlink_to("..")
    Path("in/broken").symlink_to("missing")

    counts = run_stub(output_directory="in/out")

    assert counts == {"live": 1, "attack": 1, "retry": 1, "error": 3}
    assert dict(get_outcomes(Path("in/out"))) == {
        "in/a.mp4": "live",
        "in/x/y/b": "attack",
        f"in/{undecodable_name}": "retry",
        **dict.fromkeys(("in/bad.mp4", "in/c", "in/broken"), "error"),
    }
    assert len({row["pid"] for row in read_rows(Path("in/out")) if "pid" in row}) == 1
    assert run_stub(output_directory="in/out") == counts


def test_resumed_run_processes_only_inputs_without_a_row():
    write_files(Path("in"), {"a": "live", "b": "corrupt"})
    run_stub()
    write_files(Path("in"), {"a": "attack", "b": "live", "0": "retry"})

    run_stub(str(Path("in").absolute()))  # another spelling of the same directory
    assert get_outcomes() == [("in/0", "retry"), ("in/a", "live"), ("in/b", "error")]

    assert run_stub(retry_errors=True) == {"live": 2, "retry": 1}
    assert get_outcomes() == [("in/0", "retry"), ("in/a", "live"), ("in/b", "live")]


def test_csv_rows_are_relative_to_the_file_and_may_repeat():
    write_files(Path("in"), {"a": "x", "b": "x", "c": "y", "list.csv": "Path;Reference\na;b\n"})
    run_stub("in/list.csv", task=Task.VERIFY)
    write_files(Path("in"), {"list.csv": "Path;Reference\na;c\na;b\na;b\na;\n;b\nhttps://x.invalid/a;b\n"})

    run_stub("in/list.csv", task=Task.VERIFY)

    assert sorted(
        (row["input"], row["reference"], row.get("decision") or row["error"]) for row in read_rows(OUTPUT)
    ) == [
        ("", "b", "The `path` cell is empty."),
        ("a", "", "The `reference` cell is empty."),
        ("a", "b", "accept"),
        ("a", "b", "accept"),
        ("a", "c", "reject"),
        (
            "https://x.invalid/a",
            "b",
            "Cannot read https://x.invalid/a: its scheme is not one of s3, gs, gcs, abfs, abfss, hdfs.",
        ),
    ]


def test_enroll_writes_private_templates_in_a_directory_for_each_person():
    write_files(Path("in"), {"ann.jpg": "1", "ann.png": "2", "bo/x/1.jpg": "3", "wall.jpg": "faceless"})

    assert run_stub(task=Task.ENROLL) == {"enrolled": 3, "error": 1}

    rows = {row["input"]: row for row in read_rows(OUTPUT)}
    assert rows.pop("in/wall.jpg")["reasons"] == ["no_face"]
    paths = [Path(row["template"]) for _, row in sorted(rows.items())]
    assert [(path.parent.name, path.read_text()) for path in paths] == [
        ("ann", "1"),
        ("ann", "2"),
        ("bo", "3"),
    ]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_inputs_and_output_on_a_pyarrow_file_system(tmp_path):
    root = f"fsspec+file://{tmp_path}"
    write_files(Path("in"), {"x/a b.mp4": "live", "lists/list.csv": "path\n../x/a b.mp4\nmissing\n"})

    for _ in range(2):
        assert run_stub(f"{root}/in/x", f"{root}/out") == {"live": 1}
    assert run_stub(f"{root}/in/lists/list.csv", f"{root}/enrolled", task=Task.ENROLL) == {
        "enrolled": 1,
        "error": 1,
    }

    assert get_outcomes() == [(f"{root}/in/x/a b.mp4", "live")]
    assert [path.read_text() for path in Path("enrolled/templates/a b").iterdir()] == ["live"]


def test_killed_worker_is_replaced_and_only_a_crashing_input_gets_an_error_row():
    write_files(Path("in"), {"a": "kill worker", "b": "crash", "c": "attack"})

    run_stub()

    assert get_outcomes() == [("in/a", "live"), ("in/b", "error"), ("in/c", "attack")]


def test_killed_driver_leaves_no_worker_and_resumes_without_repeating_a_row(tmp_path):
    contents = {f"{index:02d}": "live" for index in range(40)} | {"00": "sleep 1", "01": "sleep 1"}
    write_files(Path("in"), contents | {"20": f"kill driver {tmp_path / 'out'}"})
    write_files(Path("in"), {"list.csv": "\n".join(["path", *contents])})

    assert run_driver("in/list.csv", "out") == -signal.SIGKILL
    first_rows = read_rows(OUTPUT)
    run_stub("in/list.csv")

    assert 0 < len(first_rows) < len(contents)
    assert read_rows(OUTPUT)[: len(first_rows)] == first_rows
    assert get_outcomes() == [(name, "live") for name in contents]
    wait_until(lambda: not any(is_running(row["pid"]) for row in first_rows))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_interrupted_writer_stores_the_rows_that_it_received():
    def iterate_rows():
        yield from ({"input": str(index)} for index in range(2500))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        OutputDirectory(parse_location("out")).write_rows(iterate_rows())

    assert [row["input"] for row in read_rows(OUTPUT)] == list(map(str, range(2500)))


def test_resume_rejects_other_settings_a_second_driver_and_a_corrupt_part():
    write_files(Path(), {"in/a": "live", "other/a": "live"})
    run_stub()

    with pytest.raises(DataError, match="differs in model"):
        run_stub(model="other")
    with pytest.raises(DataError, match="differs in task, inputs"):
        run_stub("other", task=Task.ENROLL)
    with (
        OutputDirectory(parse_location("out")).acquire_lock(),
        pytest.raises(DataError, match="Another batch"),
    ):
        run_stub()
    assert get_outcomes() == [("in/a", "live")]

    Path("out/part-000001.jsonl").write_text('{"input": "in/')
    with pytest.raises(DataError, match=r"Line 1 of .*part-000001\.jsonl"):
        run_stub()


@pytest.mark.parametrize(
    ("model", "error_type", "message"),
    [
        ("corrupt", ModelError, "corrupt"),
        ("crashing", SetupError, "while it loaded the models"),
        ("per-node", SetupError, "differs from the driver in: model"),
    ],
)
def test_unusable_model_stops_the_run_without_error_rows(model, error_type, message):
    write_files(Path("in"), {"a": "live"})

    with pytest.raises(error_type, match=message):
        run_stub(model=model)

    assert read_rows(OUTPUT) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": "missing"}, "no such file"),
        ({"inputs": "empty"}, "holds no files"),
        ({"inputs": "in/a"}, "no column named 'path'"),
        ({"inputs": "s3://key:secret@bucket/in"}, "must not contain a password"),
        ({"inputs": "unknown://bucket/in"}, "Cannot open the file system"),
        ({"task": Task.VERIFY}, "gives no references"),
        ({"output_directory": "other"}, "neither empty nor the output of a batch"),
        ({"output_directory": "other/a"}, "is not a directory"),
    ],
)
def test_bad_arguments_are_rejected_before_anything_is_written(arguments, message):
    write_files(Path(), {"in/a": "live", "other/a": "live", "empty/.hidden": ""})
    files = sorted(Path().rglob("*"))

    with pytest.raises(DataError, match=message):
        run_stub(**arguments)

    assert sorted(Path().rglob("*")) == files
