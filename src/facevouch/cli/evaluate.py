"""`facevouch evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from facevouch.cli.output import Device, Json, Liveness, Recognition
from facevouch.cli.report import By, Criterion, Resample, Threshold, show_summary

Workers = Annotated[
    int | None, typer.Option(min=1, help="Files to process in parallel. Default: one for each core.")
]
_FORMAT_HELP = "Read DATA as face pairs: lfw, mfr2, calfw, cplfw, cfp, agedb, bin or ijbc."


def evaluate(
    data: Annotated[
        Path, typer.Argument(help="A manifest, a directory with live/ and attack/, or a pair list.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Receives scores.csv, report.json and report.html.")
    ],
    dev: Annotated[Path | None, typer.Option(help="The manifest that sets the threshold.")] = None,
    threshold: Threshold = None,
    criterion: Criterion = None,
    by: By = None,
    resample: Resample = None,
    faces: Annotated[
        bool, typer.Option("--faces", help="Show a frame of each of the largest errors.")
    ] = False,
    format: Annotated[str | None, typer.Option(help=_FORMAT_HELP)] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The pair list's photos.")] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Add each paired face's mirror image.")] = False,
    liveness: Liveness = None,
    recognition: Recognition = None,
    device: Device = "cpu",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Measure the liveness model on labelled samples or, with --format, the recogniser on face pairs.

    After an interruption, the same command resumes.
    """
    from facevouch.evaluation.formatting import format_summary
    from facevouch.evaluation.output import REPORT_FILES, SCORE_FILE
    from facevouch.evaluation.output_directory import reserve_output_directory
    from facevouch.files import reject_input_overwrite
    from facevouch.verifier import Verifier

    verifier = Verifier(liveness, recognition, device)
    reject_input_overwrite([data, dev], [out / name for name in (SCORE_FILE, *REPORT_FILES)])
    reservation = reserve_output_directory(out, "evaluate", [data], [liveness, recognition])
    if format:
        if dev or threshold is not None or criterion or by or resample or faces or liveness:
            raise typer.BadParameter(
                "--dev, --threshold, --criterion, --by, --resample, --faces and --liveness are not for pairs."
            )
        from facevouch.data.recognition.pairs import read_pairs
        from facevouch.evaluation.recognition.evaluate import evaluate_pairs

        with reservation:
            pairs = read_pairs(data, format, images)
            summary = evaluate_pairs(verifier, pairs, out, data.name, mirror, workers)
    else:
        if images or mirror or data.suffix.lower() in (".bin", ".mat"):
            raise typer.BadParameter(f"face pairs need --format. {_FORMAT_HELP}")
        from facevouch.evaluation.liveness.analysis import Analysis
        from facevouch.evaluation.liveness.evaluate import evaluate_liveness

        analysis = Analysis(threshold, criterion, by or (), resample)
        with reservation:
            summary = evaluate_liveness(
                verifier, data, out, analysis, dev_data=dev, show_faces=faces, worker_count=workers
            )
    show_summary(summary, format_summary(summary), out, as_json)
