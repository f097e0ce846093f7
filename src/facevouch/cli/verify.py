"""`facevouch verify`."""

from typing import Annotated

import typer

from facevouch.cli.output import (
    Device,
    Json,
    Liveness,
    LivenessThreshold,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
    report_verdict,
)


def verify(
    media: Annotated[str, typer.Argument(help="A video, or a directory of frames.")],
    reference: Annotated[str, typer.Option(metavar="FILE", help="A photo, an ID scan or a template.")],
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Does the video show this person, live? Prints accept, reject or retry."""
    from facevouch.verifier import Verifier

    verifier = Verifier(liveness, recognition, device, previous_recognition=previous_recognition or None)
    verifier = verifier.stricter(liveness_threshold, match_threshold)
    raise typer.Exit(report_verdict(lambda: verifier.verify(media, reference), media, as_json))
