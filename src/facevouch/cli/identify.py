"""`facevouch identify`."""

from typing import Annotated

import typer

from facevouch.cli.output import (
    Db,
    Device,
    Json,
    Liveness,
    LivenessThreshold,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
    report_verdict,
)
from facevouch.cli.people import open_people


def identify(
    media: Annotated[str, typer.Argument(help="A video, or a directory of frames.")],
    db: Db = None,
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Which enrolled person does the video show, live? Prints accept with the name, reject or retry."""
    from facevouch.verifier import Verifier

    verifier = Verifier(liveness, recognition, device, previous_recognition=previous_recognition or None)
    verifier = verifier.stricter(liveness_threshold, match_threshold)
    people = open_people(db, needs_people=True)
    raise typer.Exit(report_verdict(lambda: verifier.identify(media, people), media, as_json))
