"""`facevouch data`: manifests from data sets."""

from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import print_lines

app = typer.Typer(help="Create manifests from data sets.", no_args_is_help=True)


@app.command("import")
def import_dataset_command(
    name: Annotated[
        str,
        typer.Argument(
            help="folders or photos for your own live/ and attack/ directories; or oulu_npu, casia_fasd, "
            "replay_attack, msu_mfsd, casia_surf, cefa, wmca, 3dmad, hkbu_mars, hkbu_mars_v2."
        ),
    ],
    root: Annotated[Path, typer.Argument(help="The directory that contains the data set.")],
    out: Annotated[Path, typer.Option(help="The manifest to write. It replaces only a manifest.")],
    landmarks: Annotated[
        Path | None,
        typer.Option(help="Your own boxes or landmarks: ROOT's layout, with .csv appended to names."),
    ] = None,
) -> None:
    """List the samples under ROOT in a manifest. No video is opened."""
    from facevouch.data.liveness.readers import import_dataset

    imported = import_dataset(name, root, landmarks=landmarks)
    backup = imported.save_manifest(out)
    backup_note = f", and kept the earlier one as {backup}" if backup else ""
    print_lines(f"Wrote {out}{backup_note}", *imported.format_summary())
