"""`facevouch demo`."""

from dataclasses import replace

import typer

from facevouch.cli.output import Json, Liveness, print_verdict


def demo(liveness: Liveness = None, as_json: Json = False) -> None:
    """Check a public-domain portrait, and print and screen attacks simulated from it."""
    from facevouch.demo import build_demo_inputs
    from facevouch.verifier import Verifier

    verifier = Verifier(liveness=liveness)
    for label, media in build_demo_inputs(verifier.finder).items():
        print_verdict(replace(verifier.check(media), input=label), as_json)
    typer.echo("\nThe model and its scores are real. Now try your own: facevouch check selfie.mp4", err=True)
