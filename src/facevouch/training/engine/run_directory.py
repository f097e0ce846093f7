"""A run's output directory: the model at the top level; the recipe, logs and checkpoints in `run/`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from facevouch.errors import TrainingError
from facevouch.files import compute_fingerprint, require_empty_directory, write_atomically
from facevouch.training.engine.hardware import is_main_process, launch_fabric, wait_for_all_processes
from facevouch.training.engine.loop import CHECKPOINT_FILE
from facevouch.training.engine.recipe import Recipe

WORK_DIRECTORY = "run"
_FINISHED_FILE = "finished"
_FINGERPRINT_FILE = "fingerprint"
_UNFINGERPRINTED_SETTINGS = {"schedule": {"hardware", "log_every", "checkpoint_every"}}


def is_finished(output_directory: Path, recipe: Recipe, sample_keys: Iterable[object]) -> bool:
    """Return whether `output_directory` holds a finished run of `recipe` on `sample_keys`."""
    work_directory = output_directory / WORK_DIRECTORY
    is_complete = (work_directory / _FINISHED_FILE).exists()
    return is_complete and _has_fingerprint(work_directory, _compute_run_fingerprint(recipe, sample_keys))


@contextmanager
def open_run(output_directory: Path, recipe: Recipe, sample_keys: Iterable[object]) -> Iterator[Path]:
    """Start or resume a run of `recipe` in `output_directory`, and yield its work directory.

    `sample_keys` identifies the samples and their labels, so that a run never resumes on different data. The
    run is marked as finished when the block exits normally.
    """
    work_directory = output_directory / WORK_DIRECTORY
    run_fingerprint = _compute_run_fingerprint(recipe, sample_keys)
    check_output_directory(output_directory)
    if any(work_directory.rglob(CHECKPOINT_FILE)) and not _has_fingerprint(work_directory, run_fingerprint):
        raise TrainingError(
            f"{output_directory} holds an unfinished run with another recipe or other data.",
            f"Resume it with {work_directory / 'recipe.yaml'} and its data, or choose another --out.",
        )
    launch_fabric(recipe.schedule.hardware)
    wait_for_all_processes()
    if is_main_process():
        write_atomically(work_directory / _FINGERPRINT_FILE, run_fingerprint)
        settings = yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_atomically(work_directory / "recipe.yaml", settings)
    yield work_directory
    if is_main_process():
        (work_directory / _FINISHED_FILE).touch()
    wait_for_all_processes()


def check_output_directory(output_directory: Path) -> None:
    """Raise unless `output_directory` is absent, is empty or holds an unfinished run."""
    work_directory = output_directory / WORK_DIRECTORY
    if (work_directory / _FINISHED_FILE).exists():
        raise TrainingError(f"{output_directory} holds a finished run.", "Choose another --out directory.")
    if not (work_directory / _FINGERPRINT_FILE).exists():
        require_empty_directory(output_directory)


def _has_fingerprint(work_directory: Path, run_fingerprint: str) -> bool:
    return (work_directory / _FINGERPRINT_FILE).read_text() == run_fingerprint


def _compute_run_fingerprint(recipe: Recipe, sample_keys: Iterable[object]) -> str:
    return compute_fingerprint(recipe.model_dump_json(exclude=_UNFINGERPRINTED_SETTINGS), *sample_keys)
