"""`facevouch batch` with the shipped models."""

import json
import shutil
from pathlib import Path

from PIL import Image

from facevouch import People
from facevouch.card import DEFAULT_LIVENESS
from tests.batch.support import read_rows
from tests.cli.support import parse_json_lines, run_cli
from tests.support import get_real_video_path


def test_rows_equal_those_of_check_and_another_model_cannot_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    shutil.copy(get_real_video_path(), "in/selfie.mp4")
    Path("in/empty.mp4").touch()

    result = run_cli("batch", "in", "--out", "out", "--workers", 1, "--json")

    assert result.exit_code == 2
    assert parse_json_lines(result) == [{"output": "out", "rows": 2, "counts": {"live": 1, "error": 1}}]
    error_row, verdict_row = sorted(read_rows(Path("out")), key=lambda row: row["input"])
    assert [verdict_row] == parse_json_lines(run_cli("check", "in/selfie.mp4", "--json"))
    assert error_row == {
        "input": "in/empty.mp4",
        "error": f"Cannot read {tmp_path}/in/empty.mp4: the file is empty.",
    }

    card_path = shutil.copytree(DEFAULT_LIVENESS, tmp_path / "model") / "card.json"
    assert "2 rows" in run_cli("batch", "in", "--out", "out", "--liveness", "model").stdout
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | {"threshold": 0.99}))
    assert "differs in liveness_model" in run_cli("batch", "in", "--out", "out", "--liveness", "model").stderr


def test_enrolled_templates_can_be_imported_as_people(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(portrait).save("in/user-17.jpg")

    assert run_cli("batch", "in", "--out", "out", "--task", "enroll").exit_code == 0
    assert run_cli("people", "import", "out/templates", "--db", "people.db").exit_code == 0

    assert "user-17" in People("people.db")
