"""`facevouch bench`."""

import json
from typing import Annotated, Literal

import typer

from facevouch.cli.output import Device, Json, Liveness, escape_control_characters


def bench(
    preset: Annotated[
        Literal["default", "paper", "tiny"],
        typer.Option(help="default is the shipped model. The others get random weights, and need PyTorch."),
    ] = "default",
    liveness: Liveness = None,
    device: Device = "cpu",
    frames: Annotated[int, typer.Option(min=1, max=64, help="Frames in the clip.")] = 8,
    runs: Annotated[
        int, typer.Option(min=1, help="Timed runs after a warm-up; the fastest is reported.")
    ] = 5,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Also time the paper's equations written literally in PyTorch.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Time the liveness model on one clip on this machine, as `check` runs it."""
    if liveness and preset != "default":
        raise typer.BadParameter("Give --preset or --liveness, not both.")
    from facevouch.bench.inference import benchmark_model
    from facevouch.card import DEFAULT_LIVENESS

    source = liveness or (DEFAULT_LIVENESS if preset == "default" else preset)
    results = benchmark_model(source, device=device, frames=frames, runs=runs, baseline=baseline)
    lines = (f"{name}: {escape_control_characters(str(value))}" for name, value in results.items())
    typer.echo(json.dumps(results) if as_json else "\n".join(lines))
