"""Reserving an output directory for one run, so that results of different runs are never mixed."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from facevouch.card import CARD_FILE
from facevouch.errors import DataError
from facevouch.evaluation.output import REPORT_FILES, SCORE_FILE, TABLE_FILE
from facevouch.files import write_atomically

RUN_FILE = "facevouch-run.json"

_RESULT_FILES = (*REPORT_FILES, SCORE_FILE, TABLE_FILE, CARD_FILE)


@contextmanager
def reserve_output_directory(
    directory: Path, command: str, data: Sequence[Path], settings: Sequence[Path | str | None] = ()
) -> Iterator[None]:
    """Record which run writes to `directory`. Raise `DataError` if it belongs to another run.

    Paths are compared by location, not content, so a command can be repeated after its files have changed.
    The reservation is removed if the block fails without writing a file.

    Args:
        directory: The output directory, which need not exist.
        command: The name of the command.
        data: The manifests or score files that the command reads.
        settings: All else that identifies the run, such as model directories.
    """
    run_file, existed = directory / RUN_FILE, directory.exists()
    record = _serialise_run(command, [*data, *settings])
    is_reserved = run_file.exists()
    if run_file.read_bytes() != record if is_reserved else _has_other_results(directory, command, data):
        raise DataError(
            f"{directory} holds the results of another command, data set or model.",
            "Choose another --out directory, or empty this one.",
        )
    write_atomically(run_file, record)
    initial_entries = set(directory.iterdir())
    try:
        yield
    except BaseException:
        with suppress(OSError):  # another rank of a distributed run may have removed it
            if not is_reserved and set(directory.iterdir()) == initial_entries:
                run_file.unlink()
                if not existed:
                    directory.rmdir()
        raise


def _serialise_run(command: str, arguments: Sequence[Path | str | None]) -> bytes:
    """Return the content of the run file. It holds a digest, since reports must not disclose paths."""
    values = [str(value.resolve()) if isinstance(value, Path) else value for value in arguments]
    digest = hashlib.sha256(json.dumps(values).encode()).hexdigest()
    return json.dumps({"command": command, "arguments_sha256": digest}).encode()


def _has_other_results(directory: Path, command: str, data: Sequence[Path]) -> bool:
    """Check a directory with no run file. One from release 0.3.0 is identified by its report.json."""
    inputs = {path.resolve() for path in data}
    if all(not file.exists() or file.resolve() in inputs for file in map(directory.joinpath, _RESULT_FILES)):
        return False
    try:
        report = dict(json.loads((directory / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return True
    author = "adapt" if "adaptation" in report else "evaluate" if "model" in report else "report"
    return (author, report.get("data")) != (command, data[0].name)
