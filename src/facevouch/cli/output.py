"""Shared by the commands: options, the printing of verdicts, and exit codes."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from facevouch.errors import MediaError, OutOfMemoryError, TemplateError, truncate_long_words

if TYPE_CHECKING:
    from facevouch.decision import RuleResult, Score, Verdict

Liveness = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A liveness model directory, in place of the shipped one.")
]
Recognition = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A recognition model directory, in place of the shipped one."),
]
PreviousRecognition = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="DIR", help="A recognition model whose templates are still stored. May be repeated."
    ),
]
LivenessThreshold = Annotated[
    float | None, typer.Option(metavar="SCORE", help="A higher liveness threshold than the model's.")
]
MatchThreshold = Annotated[
    float | None, typer.Option(metavar="SCORE", help="A higher match threshold than the model's.")
]
Db = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|URL",
        help="SQLite or postgresql://. By default FACEVOUCH_DATABASE, or a file in your data directory.",
    ),
]
Face = Annotated[
    int | None, typer.Option(min=0, help="Which face of one photo to enroll: 0 is the largest, 1 the next.")
]
Live = Annotated[bool, typer.Option("--live", help="Take only videos that `verify` would call live.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]

PASSED, FAILED, ERROR, RETRY = range(4)
_COLOURS = {PASSED: "green", FAILED: "red", RETRY: "yellow"}


def get_exit_code(verdict: "Verdict") -> int:
    """Return the exit code for `verdict`."""
    if verdict.decision in ("live", "accept", "match"):
        return PASSED
    return RETRY if verdict.decision == "retry" else FAILED


def exit_with_most_severe(codes: Iterable[int]) -> NoReturn:
    """Exit with the most severe of the inputs' exit `codes`."""
    raise typer.Exit(max(codes, key=(PASSED, RETRY, FAILED, ERROR).index))


def print_verdict(verdict: "Verdict", as_json: bool) -> int:
    """Print `verdict`, as JSON if `as_json`, and return its exit code."""
    from facevouch.decision import Comparison, Rule, Verification

    code = get_exit_code(verdict)
    if as_json:
        typer.echo(json.dumps(verdict.to_dict()))
        return code
    if isinstance(verdict, Verification):
        details = f"liveness {_format_score(verdict.liveness)}; match {_format_score(verdict.match)}"
        family, is_masked = verdict.liveness.family, verdict.match.masked
    elif isinstance(verdict, Comparison):
        details, family, is_masked = _format_score(verdict), None, verdict.masked
    else:
        details, family, is_masked = _format_score(verdict), verdict.family, False
    if family:
        details += f"; {escape_control_characters(family)}"
    if is_masked:
        details += "; masked"
    names = verdict.input if isinstance(verdict.input, tuple) else (verdict.input,)
    decision = typer.style(verdict.decision, fg=_COLOURS[code], bold=True)
    typer.echo(f"{escape_control_characters(', '.join(filter(None, names)))}: {decision} ({details})")
    if person := getattr(verdict, "person", None):
        print_lines(f"  person: {person}")
    decided_by = verdict.decided_by
    if decided_by and decided_by.rule in (Rule.CLOSE_UP, Rule.FLAT_MOTION, Rule.MOTION):
        typer.echo(f"  decided by {decided_by.rule}: {_format_score(decided_by)}")
    for reason in verdict.reasons:
        failed_inputs = []
        if isinstance(verdict, Comparison):
            inputs = zip(names, verdict.input_reasons, strict=True)
            failed_inputs = [str(name) for name, reasons in inputs if reason in reasons]
        location = f" in {' and '.join(failed_inputs)}" if failed_inputs else ""
        print_lines(f"  {reason}{location}: {reason.advice}")
    return code


def print_lines(*lines: str, err: bool = False) -> None:
    """Print `lines` with their control characters escaped, on standard error if `err`."""
    typer.echo("\n".join(map(escape_control_characters, lines)), err=err)


def print_error(error: Exception) -> None:
    """Print `error` on one line of standard error."""
    print_lines(f"error: {truncate_long_words(str(error))}", err=True)


def report_verdict(get_verdict: "Callable[[], Verdict]", name: str | list[str], as_json: bool) -> int:
    """Print `get_verdict()` or the read error of input `name`, `as_json` or not. Return the exit code."""
    return run_and_report_errors(lambda: print_verdict(get_verdict(), as_json), name, as_json)


def run_and_report_errors(process_input: Callable[[], int], name: str | list[str], as_json: bool) -> int:
    """Return the exit code of `process_input`. Report an unreadable input `name`, `as_json` or not."""
    try:
        return process_input()
    except (MediaError, TemplateError, OutOfMemoryError) as error:
        if as_json:
            truncated = (
                truncate_long_words(name) if isinstance(name, str) else list(map(truncate_long_words, name))
            )
            typer.echo(json.dumps({"input": truncated, "error": str(error)}))
        else:
            print_error(error)
        return ERROR


def escape_control_characters(text: str) -> str:
    """Escape control characters in `text`, so that a file name cannot inject lines or terminal commands."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_score(result: "Score | RuleResult") -> str:
    if result.score is None:
        return "not scored"
    return f"score {result.score:.3f}, threshold {result.threshold:.3f}"
