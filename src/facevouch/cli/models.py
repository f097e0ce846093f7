"""`facevouch models`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import Json, Liveness, print_lines

app = typer.Typer()


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context, as_json: Json = False) -> None:
    """List the models in use, or fetch them for offline use."""
    if context.invoked_subcommand is None:
        list_models(as_json)


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """Show each model, where it is kept, and whether it is ready."""
    from facevouch.card import DEFAULT_LIVENESS, DEFAULT_MOTION, DEFAULT_RECOGNITION, read_card
    from facevouch.runtime import pretrained_assets as assets

    rows = [
        (read_card(directory).name, "shipped", directory)
        for directory in (DEFAULT_LIVENESS, DEFAULT_MOTION, DEFAULT_RECOGNITION)
    ]
    digests = {
        assets.get_cache_directory() / name: digest for name, digest in assets.FACE_MODEL_HASHES.items()
    }
    digests[assets.get_base_weights_path(assets.DINOV2_SMALL)] = assets.DINOV2_SMALL.sha256
    for path, digest in digests.items():
        if assets.is_intact(path, digest):
            rows.append((path.name, "cached", path))
        else:
            rows.append((path.name, "damaged" if path.exists() else "missing", path))
    for name, state, path in rows:
        row = {"name": name, "state": state, "path": str(path)}
        print_lines(json.dumps(row) if as_json else f"{name:40} {state:8} {path}")


@app.command()
def pull(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A directory to fill, in place of the user's cache.")
    ] = None,
    liveness: Liveness = None,
) -> None:
    """Download what the models need, so that later runs need no network."""
    from facevouch.runtime.pretrained_assets import CACHE_VARIABLE, get_cache_directory
    from facevouch.verifier import Verifier

    if out:
        os.environ[CACHE_VARIABLE] = str(out)
    Verifier(liveness=liveness).load()
    print_lines(f"The models are in {get_cache_directory()}")
    if out:
        typer.echo(f"Set {CACHE_VARIABLE} to that directory, or to a copy of it, to use them.")
