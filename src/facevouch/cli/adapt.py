"""`facevouch adapt`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from facevouch.cli.output import Json, Liveness
from facevouch.cli.report import show_summary


def adapt(
    data: Annotated[Path, typer.Argument(help="A manifest, or a directory with live/ and attack/.")],
    out: Annotated[Path, typer.Option(help="The new model's directory, which also receives the report.")],
    liveness: Liveness = None,
    far: Annotated[
        str, typer.Option(metavar="RATE", help="Maximum acceptance rate of each attack type.")
    ] = "5%",
    max_bpcer: Annotated[
        str, typer.Option(metavar="RATE", help="Maximum rejection rate of live clips. It has priority.")
    ] = "5%",
    as_json: Json = False,
) -> None:
    """Fit the liveness model to your clips. It changes only if that reduces errors on held-out people."""
    from facevouch.adaptation.candidates import Targets
    from facevouch.adaptation.run import adapt_model
    from facevouch.evaluation.liveness.threshold import parse_rate
    from facevouch.verifier import Verifier

    summary = adapt_model(Verifier(liveness), data, out, Targets(parse_rate(far), parse_rate(max_bpcer)))
    show_summary(summary, _format_adaptation(summary, out), out, as_json)


def _format_adaptation(summary: dict[str, Any], output_directory: Path) -> list[str]:
    from facevouch.evaluation.formatting import format_error_counts, format_hter_change, format_percent

    adaptation = summary["adaptation"]
    lines = [
        "Each person was scored by models fitted on the other people. Lower is better.",
        f"{'':<18}{'attacks accepted':>18}{'live rejected':>18}{'HTER':>8}",
    ]
    for kind, row in adaptation["candidates"].items():
        far, bpcer, hter = (format_percent(row[name]) for name in ("far", "bpcer", "hter"))
        marker = "  written" if kind == adaptation["written"] else ""
        lines.append(f"{row['title']:<18}{far:>18}{bpcer:>18}{hter:>8}{marker}")
    if adaptation["written"] == "unchanged":
        location = f"{output_directory} holds a copy of the original."
        return [*lines, *summary["notes"], adaptation["conclusion"], location]
    return [
        *lines,
        f"On {adaptation['tested_on']}:",
        *(f"  {format_error_counts(**counts)}" for counts in adaptation["errors"]),
        f"  {format_hter_change(summary['hter_change'])}",
        *summary["notes"],
        f"{adaptation['conclusion']} Use it with --liveness {output_directory}",
    ]
