"""`facevouch train`"""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe's setting, as in schedule.steps=1000."),
]


def train(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a built-in recipe such as paper_finetune.")],
    data: Annotated[
        Path, typer.Option(help="A manifest; for recognition, identity directories or RecordIO.")
    ],
    out: Annotated[Path, typer.Option(help="The model directory to write. An unfinished run resumes.")],
    overrides: Overrides = None,
) -> None:
    """Train a model by RECIPE, calibrate its threshold and export it."""
    from facevouch.training.engine.hardware import is_main_process
    from facevouch.training.train import run_recipe

    run_recipe(recipe, data, out, overrides or ())
    if is_main_process():
        typer.echo(f"Wrote {out}")
