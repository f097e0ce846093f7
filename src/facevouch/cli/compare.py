"""`facevouch compare`."""

from typing import Annotated

import typer

from facevouch.cli.output import (
    Device,
    Json,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
    report_verdict,
)

FaceInput = Annotated[str, typer.Argument(help="A photo, a video or a template.")]


def compare(
    a: FaceInput,
    b: FaceInput,
    match_threshold: MatchThreshold = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Are these the same person? Prints match, mismatch or retry; liveness is not checked."""
    from facevouch.verifier import Verifier

    verifier = Verifier(
        recognition=recognition,
        device=device,
        match_threshold=match_threshold,
        previous_recognition=previous_recognition or None,
    )
    raise typer.Exit(report_verdict(lambda: verifier.compare(a, b), [a, b], as_json))
