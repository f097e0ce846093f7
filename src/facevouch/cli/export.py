"""`facevouch export`."""

from pathlib import Path
from typing import Annotated

import typer


def export(folder: Annotated[Path, typer.Argument(help="A model directory written by `train`.")]) -> None:
    """Write a trained model's model.onnx, so that it runs without PyTorch. Fails if their outputs differ."""
    from facevouch.card import ONNX_FILE
    from facevouch.export.onnx import export_model

    export_model(folder)
    typer.echo(f"Wrote {folder / ONNX_FILE}, which agrees with PyTorch.")
