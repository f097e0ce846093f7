"""Command line helpers and settings for short training runs."""

from typer.testing import CliRunner

from facevouch.cli.app import app

SHORT_SCHEDULE = (
    "schedule={steps: 1, warmup: 0, batch_size: 4, hardware: {device: cpu, workers: 0, precision: fp32}}"
)
QUICK_TRAINING_OPTIONS = [f"--set={SHORT_SCHEDULE}", "--set=input.frames=2", "--set=architecture.depth=1"]


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
