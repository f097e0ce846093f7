"""`facevouch report`, and the options and printing that `evaluate` shares with it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from facevouch.cli.output import Json, print_lines

Threshold = Annotated[float | None, typer.Option(help="Report at this threshold.")]
Criterion = Annotated[
    str | None,
    typer.Option(
        help="How dev data sets the threshold: eer (the default), min-hter, apcer=RATE or far=RATE."
    ),
]
By = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Make a table by this column. Default: each with 2 to 50 values."),
]
Resample = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="Intervals resample this column's groups. Default: source or subject."
    ),
]


def report(
    scores: Annotated[Path, typer.Argument(help="A CSV file with `label` and `score`; higher means live.")],
    dev: Annotated[Path | None, typer.Option(help="The score file that sets the threshold.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write report.json and report.html.")
    ] = None,
    threshold: Threshold = None,
    criterion: Criterion = None,
    by: By = None,
    resample: Resample = None,
    as_json: Json = False,
) -> None:
    """Compute liveness error rates from the score files of any model."""
    from facevouch.evaluation.formatting import format_summary
    from facevouch.evaluation.liveness.analysis import Analysis, read_test_and_dev
    from facevouch.evaluation.output import REPORT_FILES
    from facevouch.evaluation.output_directory import reserve_output_directory
    from facevouch.files import reject_input_overwrite

    analysis = Analysis(threshold, criterion, by or (), resample)
    test, dev_scores = read_test_and_dev(scores, dev)
    summary = analysis.summarise_scores(test, analysis.resolve_threshold(dev_scores), dev_scores)
    summary["data"] = scores.name
    if out:
        from facevouch.evaluation.liveness.report import Report, write_report  # Matplotlib is slow to import

        reject_input_overwrite([scores, dev], [out / name for name in REPORT_FILES])
        with reserve_output_directory(out, "report", [scores]):
            write_report(Report(test, summary), out)
    show_summary(summary, format_summary(summary), out, as_json)


def show_summary(summary: dict[str, Any], lines: list[str], directory: Path | None, as_json: bool) -> None:
    """Print `lines`, or `summary` with `as_json`, and name the page in `directory`."""
    if as_json:
        typer.echo(json.dumps(summary))
    else:
        print_lines(*lines)
    if directory:
        print_lines(f"Open {directory / 'report.html'} for the full report.", err=True)
