"""The files of a report, for both tasks."""

import json
from pathlib import Path
from typing import Any

from facevouch.evaluation.formatting import METRIC_LABELS
from facevouch.files import stage_files

Summary = dict[str, Any]  # the content of report.json

SCORE_FILE = "scores.csv"
TABLE_FILE = "table.csv"
REPORT_FILES = ("report.json", "report.html")


def save_report(output_directory: Path, summary: Summary, template: str, **context: Any) -> None:
    """Write `summary` to `output_directory`, as JSON and as the page `template` with further `context`."""
    from facevouch.evaluation import plots  # Matplotlib is slow to import, and metrics alone do not need it
    from facevouch.evaluation.page import render_page

    page = render_page(template, report=summary, labels=METRIC_LABELS, plots=plots, **context)
    document = json.dumps(summary, indent=2, allow_nan=False) + "\n"
    with stage_files(output_directory) as temporary_directory:
        for name, content in zip(REPORT_FILES, (document, page), strict=True):
            (temporary_directory / name).write_bytes(content.encode())
