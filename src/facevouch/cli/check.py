"""`facevouch check`."""

from functools import partial
from typing import Annotated

import typer

from facevouch.cli.output import (
    Device,
    Json,
    Liveness,
    LivenessThreshold,
    exit_with_most_severe,
    report_verdict,
)


def check(
    media: Annotated[list[str], typer.Argument(help="Videos, photos or directories of frames.")],
    liveness_threshold: LivenessThreshold = None,
    liveness: Liveness = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Is a live person in front of the camera? Prints live, attack or retry."""
    from facevouch.concurrency import submit_parallel
    from facevouch.verifier import Verifier

    verifier = Verifier(liveness=liveness, device=device, liveness_threshold=liveness_threshold)
    if len(media) == 1:
        exit_with_most_severe([report_verdict(partial(verifier.check, media[0]), media[0], as_json)])
    verifier.load()  # here, where Ctrl-C can stop a download
    futures = zip(submit_parallel(verifier.check, media), media, strict=True)
    exit_with_most_severe([report_verdict(future.result, name, as_json) for future, name in futures])
