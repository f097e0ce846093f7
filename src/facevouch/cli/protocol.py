"""`facevouch protocol`"""

from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import escape_control_characters
from facevouch.cli.train import Overrides


def protocol(
    name: Annotated[
        str,
        typer.Argument(
            help="The paper's Tables IV to X: ocim, scw, limited_source, masks, components, attention, "
            "frame_lengths. Or leave_one_source_out."
        ),
    ],
    manifests: Annotated[list[Path], typer.Argument(help="The manifest of each data set that it needs.")],
    out: Annotated[
        Path, typer.Option(help="The directory for the runs and table.csv. Unfinished work resumes.")
    ],
    recipe: Annotated[str, typer.Option(help="The fine-tuning recipe.")] = "paper_finetune",
    pretrain: Annotated[
        str | None,
        typer.Option(
            help="The pre-training recipe, or none. By default paper_pretrain for paper_finetune only."
        ),
    ] = None,
    on: Annotated[
        str | None,
        typer.Option(
            help="An ablation's data, instead of O&C&I to M: a protocol, or manifest for its splits."
        ),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Train and test every run of a protocol, and print its table.

    A --set key that starts with `pretrain.` changes the pre-training recipe.
    """
    from rich.console import Console
    from rich.table import Table

    from facevouch.evaluation.output import TABLE_FILE
    from facevouch.evaluation.output_directory import reserve_output_directory
    from facevouch.files import reject_input_overwrite
    from facevouch.training.liveness.protocol import run_protocol

    pretrain = pretrain or ("paper_pretrain" if recipe == "paper_finetune" else "none")
    pretrain_recipe = None if pretrain == "none" else pretrain
    reject_input_overwrite(manifests, [out / TABLE_FILE])
    with reserve_output_directory(out, "protocol", manifests, [name, on]):
        results = run_protocol(
            name, manifests, out, recipe=recipe, pretrain=pretrain_recipe, overrides=overrides or (), on=on
        )
    if not results:  # not the main process
        return
    table = Table("Variant", "Run", "HTER %", "AUC %", "HTER* %", "Live", "Attack", "Unscored", box=None)
    for variant, run, hter, auc, tuned, *counts in results:
        percentages = (f"{100 * rate:.2f}" for rate in (hter, auc, tuned))
        table.add_row(variant, escape_control_characters(run), *percentages, *map(str, counts))
    Console(markup=False, emoji=False, highlight=False, width=120).print(table)
    typer.echo("* With the threshold tuned on the test data, as in the literature.")
    typer.echo(f"Wrote {out / TABLE_FILE}")
