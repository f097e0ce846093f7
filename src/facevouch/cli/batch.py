"""`facevouch batch`."""

import json
from typing import Annotated, Literal

import typer

from facevouch.cli.output import (
    ERROR,
    FAILED,
    PASSED,
    RETRY,
    Device,
    Json,
    Live,
    Liveness,
    LivenessThreshold,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
    exit_with_most_severe,
    print_lines,
)
from facevouch.errors import SetupError

_EXIT_CODES = {"error": ERROR, "attack": FAILED, "reject": FAILED, "retry": RETRY}


def batch(
    inputs: Annotated[
        str, typer.Argument(help="A directory tree, or a CSV file with `path` and, for verify, `reference`.")
    ],
    out: Annotated[
        str, typer.Option(metavar="DIRECTORY", help="Gets one JSON line for each input. A path or a URI.")
    ],
    task: Annotated[
        Literal["check", "verify", "enroll"], typer.Option(help="The command to run on each input.")
    ] = "check",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto or local.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Worker processes. By default, one for each CPU.")
    ] = None,
    retry_errors: Annotated[
        bool, typer.Option("--retry-errors", help="Process the inputs of earlier error rows again.")
    ] = False,
    live: Live = False,
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Run check, verify or enroll on many files. The same command resumes a stopped run."""
    from facevouch.batch.job import Task, TaskOptions
    from facevouch.batch.run import run_batch
    from facevouch.pipeline.model_set import ModelSet

    if live and task != "enroll":
        raise SetupError(f"--live needs --task enroll; got --task {task}.")
    models = ModelSet(liveness, recognition, device, previous_recognition or None)  # applies the defaults
    options = TaskOptions(
        task=Task(task),
        liveness=liveness and liveness.absolute(),
        recognition=recognition and recognition.absolute(),
        previous_recognition=tuple(directory.absolute() for directory in models.previous_directories),
        liveness_threshold=liveness_threshold,
        match_threshold=match_threshold,
        live=live,
        device=device,
    )
    counts = run_batch(inputs, out, options, ray_address=ray, worker_count=workers, retry_errors=retry_errors)
    if as_json:
        print_lines(json.dumps({"output": out, "rows": counts.total(), "counts": counts}))
    else:
        summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
        print_lines(f"{out}: {counts.total():,} rows ({summary})")
    exit_with_most_severe(_EXIT_CODES.get(outcome, PASSED) for outcome in counts)
