"""No command replaces the files of another run, or writes its own beside them."""

import shutil

import pytest

from facevouch.evaluation.output_directory import RUN_FILE
from tests.training.commands import run_cli

FIRST_COMMANDS = ["evaluate", "report", "calibrate"]


@pytest.fixture
def commands(media, liveness, tmp_path):
    """Arguments of each command, without --out."""
    rows = [f"{media}/red0.mp4,live", f"{media}/blue0.mp4,attack", f"{media}/blue1.mp4,attack"]
    for site in ("north", "south"):
        (tmp_path / site).mkdir()
        (tmp_path / site / "m.csv").write_text("\n".join(["path,label", *rows]))
        (tmp_path / site / "s.csv").write_text("label,score\nlive,1\nattack,0")
    (tmp_path / "pairs.txt").write_text("1\nAda 1 2\nAda 1 Bob 1\n")
    manifest, model = tmp_path / "north/m.csv", ("--liveness", liveness)
    return {
        "evaluate": ("evaluate", manifest, *model),
        "evaluate other data": ("evaluate", tmp_path / "south/m.csv", *model),
        "evaluate other model": ("evaluate", manifest),
        "evaluate pairs": ("evaluate", tmp_path / "pairs.txt", "--format=lfw"),
        "report": ("report", tmp_path / "north/s.csv", "--threshold=0.5"),
        "report other data": ("report", tmp_path / "south/s.csv", "--threshold=0.5"),
        "calibrate": ("calibrate", manifest, "--apcer=50%", *model),
        "adapt": ("adapt", manifest, "--far=50%", *model),
        "protocol": ("protocol", "ocim", manifest),
    }


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("first", FIRST_COMMANDS)
def test_directory_of_another_run_is_rejected_and_unchanged(commands, tmp_path, first):
    output_directory = tmp_path / "results"
    assert run_cli(*commands.pop(first), "--out", output_directory).exit_code == 0
    expected = read_files(output_directory)

    for name, arguments in commands.items():
        result = run_cli(*arguments, "--out", output_directory)

        assert (result.exit_code, "Choose another --out" in result.output) == (2, True), name
        assert read_files(output_directory) == expected, name


@pytest.mark.parametrize(("first", "other"), [("evaluate", "report"), ("report", "evaluate")])
def test_directory_without_run_file_accepts_only_its_own_command(commands, tmp_path, first, other):
    output_option = "--out", tmp_path / "results"
    run_cli(*commands[first], *output_option)
    (tmp_path / "results" / RUN_FILE).unlink()  # as written by release 0.3.0

    assert run_cli(*commands[other], *output_option).exit_code == 2
    assert run_cli(*commands[first], *output_option, "--threshold=0.6").exit_code == 0


def test_score_file_of_the_user_is_an_input_or_blocks_the_directory(commands, tmp_path):
    scores = shutil.copy(tmp_path / "north/s.csv", tmp_path / "scores.csv")

    assert run_cli(*commands["evaluate"], "--out", tmp_path).exit_code == 2
    assert run_cli("report", scores, "--threshold=0.5", "--out", tmp_path).exit_code == 0
    assert scores.read_text() == "label,score\nlive,1\nattack,0"


def test_run_that_wrote_nothing_does_not_reserve_the_directory(commands, tmp_path):
    assert run_cli("evaluate", tmp_path / "typo.csv", "--out", tmp_path / "results").exit_code == 2
    assert not (tmp_path / "results").exists()
