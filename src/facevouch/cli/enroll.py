"""`facevouch enroll`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import (
    Device,
    Face,
    Json,
    Live,
    Liveness,
    LivenessThreshold,
    PreviousRecognition,
    Recognition,
    print_lines,
)
from facevouch.errors import TemplateError


def enroll(
    photos: Annotated[list[str], typer.Argument(help="Photos or videos of one person.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The template to write.")],
    face: Face = None,
    live: Live = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the template in --out, even if it is someone else's.")
    ] = False,
    liveness_threshold: LivenessThreshold = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Save a template of a person, to verify against without storing their photo."""
    from facevouch.files import delete_staged_copies
    from facevouch.recognition.template import is_template
    from facevouch.verifier import Verifier

    output_exists = out.exists() and out.stat().st_size > 0
    if output_exists and not is_template(out):
        raise TemplateError(f"{out} exists and is not a template.", "Choose another --out.")
    verifier = Verifier(
        liveness,
        recognition,
        device,
        liveness_threshold=liveness_threshold,
        previous_recognition=previous_recognition or None,
    )
    template = verifier.enroll(*photos, face=face, live=live)
    if output_exists and not replace:
        remedy = "Choose another --out, or add --replace."
        try:
            is_same_person = verifier.compare(template, out).passed
        except TemplateError as cause:
            raise TemplateError(
                f"{out} holds a template that may be someone else's. {cause.message}", remedy
            ) from cause
        if not is_same_person:
            raise TemplateError(f"{out} holds the template of someone else.", remedy)
    delete_staged_copies(out)
    template.save(out)
    summary = {"template": str(out), "masked": template.masked, "model": template.model}
    print_lines(json.dumps(summary) if as_json else f"Wrote {out}")
