"""`facevouch calibrate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from facevouch.cli.evaluate import Workers
from facevouch.cli.output import Device, Json, Liveness, Recognition, print_lines

if TYPE_CHECKING:
    from facevouch.evaluation.calibration import CalibrationResult


def calibrate(
    data: Annotated[
        Path,
        typer.Argument(
            help="A manifest of live samples and attacks or, with --fmr, a directory for each person."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new directory for the calibrated model.")],
    apcer: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Maximum acceptance rate of each attack type. Default: 5%."),
    ] = None,
    fmr: Annotated[
        str | None, typer.Option(metavar="RATE", help="Calibrate the recogniser, for this false match rate.")
    ] = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    device: Device = "cpu",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Copy a model, with its threshold set for a target error rate on data that it never trained on."""
    from facevouch.evaluation.liveness.calibrate import calibrate_liveness
    from facevouch.evaluation.liveness.threshold import parse_rate
    from facevouch.evaluation.recognition.calibrate import calibrate_recognition
    from facevouch.verifier import Verifier

    if (fmr or recognition) and (apcer or liveness):
        raise typer.BadParameter(
            "calibrate one model at a time: liveness by --apcer, or recognition by --fmr."
        )
    verifier = Verifier(liveness, recognition, device)
    if fmr or recognition:
        result = calibrate_recognition(verifier, data, out, parse_rate(fmr or "0.1%"))
    else:
        result = calibrate_liveness(verifier, data, out, parse_rate(apcer or "5%"), workers)
    if as_json:
        names = {"threshold", "one_mask_threshold", "masked_threshold"}
        thresholds = result.card.model_dump(include=names, exclude_none=True)
        errors = [counts._asdict() for counts in result.false_rejects + result.false_accepts]
        verdict = {"errors": errors, "recommended": result.recommended, "warnings": result.warnings}
        typer.echo(json.dumps({"out": str(out), **thresholds, **result.rates, **verdict}))
    else:
        print_lines(*_format_result(result, out))
    for warning in result.warnings:
        print_lines(f"warning: {warning}", err=True)


def _format_result(result: "CalibrationResult", output_directory: Path) -> list[str]:
    from facevouch.evaluation.formatting import format_error_counts, format_percent

    settings = " and ".join(f"{name} {value}" for name, value in result.thresholds.items())
    lines = [f"Wrote {output_directory} with {settings}. On the calibration data, so optimistic:"]
    lines += [f"  {format_error_counts(*counts)}" for counts in result.false_rejects + result.false_accepts]
    if result.remark:
        lines.append(f"  {result.remark}")
    if result.recommended:
        option = f"--{result.card.task} {output_directory}"
        return [*lines, f"Use it with {option}, and evaluate it on other people."]
    rejected = result.false_rejects[0]
    remedy = "run `facevouch adapt`" if result.card.task == "liveness" else "check the photos and their names"
    return [
        *lines,
        f"This model is not recommended: it rejects {format_percent(rejected.after / rejected.of)} of "
        f"genuine samples. Keep the original, raise the target, or {remedy}.",
    ]
