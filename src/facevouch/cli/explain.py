"""`facevouch explain`."""

from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import Json, Liveness, Recognition, escape_control_characters, print_verdict


def explain(
    media: Annotated[str, typer.Argument(help="A video, a photo or a directory of frames.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write. It shows the face.")],
    reference: Annotated[
        str | None, typer.Option(metavar="FILE", help="Explain `verify` against this photo or template.")
    ] = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    as_json: Json = False,
) -> None:
    """Write a page on why `check` or `verify` decides as it does. Exits with 0 whatever the verdict."""
    if out.suffix.lower() not in (".html", ".htm"):  # a mistyped name must not overwrite a video
        raise typer.BadParameter("the name must end in .html", param_hint="--out")

    from facevouch.explain.page import explain
    from facevouch.files import write_private_file
    from facevouch.verifier import Verifier

    title = escape_control_characters(Path(media).name)
    verdict, page = explain(Verifier(liveness, recognition), media, title, reference=reference)
    write_private_file(out, page)
    print_verdict(verdict, as_json)
    typer.echo(f"Wrote {escape_control_characters(str(out))}", err=True)
