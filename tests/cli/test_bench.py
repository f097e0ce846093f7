import json

from typer.testing import CliRunner

from facevouch.cli.app import app


def test_bench_times_preset_and_baseline(monkeypatch):
    monkeypatch.setattr("facevouch.bench.inference.disable_malloc_trim", lambda: None)  # process-wide
    result = CliRunner().invoke(app, ["bench", "--preset", "tiny", "--runs", "1", "--baseline", "--json"])

    results = json.loads(result.stdout)
    assert (results["model"], results["frames"]) == ("tiny", 8)
    assert {"model_ms", "baseline_ms", "speed_up"} <= results.keys()


def test_bench_rejects_directory_without_card(tmp_path):
    result = CliRunner().invoke(app, ["bench", "--liveness", str(tmp_path)])

    assert result.exit_code == 2
    assert "card.json" in result.stderr
