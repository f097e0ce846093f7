"""The command's handling of console encodings, pipes, signals and a full disk."""

import os
import signal

import pytest
from PIL import Image

from tests.cli.support import run_cli_subprocess


@pytest.fixture
def photo(portrait, tmp_path):
    Image.fromarray(portrait).save(file := tmp_path / "Łukasz李.jpg")
    return file


def test_an_unencodable_file_name_is_escaped_in_the_verdict(photo):
    process = run_cli_subprocess("check", photo, PYTHONIOENCODING="cp1252")

    assert process.returncode == 0
    assert rb"\u0141ukasz\u674e.jpg: live" in process.stdout


@pytest.mark.parametrize("option", ["--json", "--help"])
def test_a_closed_pipe_is_an_error_and_not_a_verdict(photo, option):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        process = run_cli_subprocess("check", photo, option, stdout=pipe)

    assert (process.returncode, process.stderr) == (2, b"")


def test_sigterm_leaves_no_partial_file(photo, tmp_path):
    terminate_during_write = (
        "import pathlib, signal; pathlib.Path.replace = lambda *_: signal.raise_signal(15)"
    )
    run_cli_subprocess(
        "enroll", photo, "--out", tmp_path / "first.face"
    )  # so that the cache needs no writing

    process = run_cli_subprocess(
        "enroll", photo, "--out", tmp_path / "new/subject.face", before=terminate_during_write
    )

    assert process.returncode == 128 + signal.SIGTERM
    assert not list((tmp_path / "new").iterdir())


def test_an_edited_manifest_survives_a_full_disk(tmp_path):
    (tmp_path / "live").mkdir()
    (tmp_path / "live/a.mp4").touch()
    edited = "path,label,note\n" + "live/a.mp4,live,checked twice\n" * 300
    (tmp_path / "m.csv").write_text(edited)
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"

    process = run_cli_subprocess(
        "data", "import", "folders", tmp_path, "--out", tmp_path / "m.csv", before=limit_file_size
    )

    assert process.returncode == 2
    assert (tmp_path / "m.csv").read_text() == edited
    assert sorted(file.name for file in tmp_path.iterdir()) == ["live", "m.csv"]
