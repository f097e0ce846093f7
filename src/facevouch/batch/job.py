"""The description of a batch, which the driver sends to every worker."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facevouch.batch.inputs import BatchInput, InputSource
from facevouch.batch.locations import Location
from facevouch.files import compute_fingerprint

if TYPE_CHECKING:
    from facevouch.verifier import Verifier

type Row = dict[str, Any]


class Task(StrEnum):
    CHECK = auto()
    VERIFY = auto()
    ENROLL = auto()


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """What is computed for each input. `live` is `Verifier.enroll`'s; the rest are `Verifier`'s arguments.

    The model directories must be absolute, since workers on other nodes have another working directory.
    """

    task: Task = Task.CHECK
    liveness: Path | None = None
    recognition: Path | None = None
    previous_recognition: tuple[Path, ...] = ()
    liveness_threshold: float | None = None
    match_threshold: float | None = None
    live: bool = False
    device: str = "cpu"

    def create_verifier(self) -> "Verifier":
        """Return a verifier with these options. It loads its models on first use."""
        from facevouch.verifier import Verifier  # slow to import, and a Ray actor does not need it

        return Verifier(
            self.liveness,
            self.recognition,
            self.device,
            liveness_threshold=self.liveness_threshold,
            match_threshold=self.match_threshold,
            previous_recognition=self.previous_recognition,
        )

    def compute_settings(self) -> dict[str, object]:
        """Return everything that determines an input's row. Models are identified by their content."""
        from facevouch.card import DEFAULT_LIVENESS, DEFAULT_MOTION, DEFAULT_RECOGNITION

        recognisers = (self.recognition, *self.previous_recognition, DEFAULT_RECOGNITION)
        return {
            "version": version("facevouch"),
            "task": self.task.value,
            "liveness_model": compute_fingerprint(self.liveness or DEFAULT_LIVENESS, DEFAULT_MOTION),
            "recognition_model": compute_fingerprint(*dict.fromkeys(filter(None, recognisers))),
            "liveness_threshold": self.liveness_threshold,
            "match_threshold": self.match_threshold,
            "live": self.live,
        }


@dataclass(frozen=True, slots=True)
class Job:
    """One batch. `settings` is the driver's result of `options.compute_settings`."""

    options: TaskOptions
    source: InputSource
    output_directory: Location
    settings: dict[str, object]
    environment: dict[str, str] = field(default_factory=dict)  # variables to set in each worker process

    def create_row(self, batch_input: BatchInput, fields: Row) -> Row:
        """Return the output row of `batch_input`, which holds `fields`."""
        row = {"input": self.source.prefix + batch_input.path}
        if self.options.task == Task.VERIFY:
            row["reference"] = batch_input.reference
        return row | {key: value for key, value in fields.items() if key != "input"}

    def get_input(self, row: Row) -> BatchInput:
        """Return the input for which `create_row` returned `row`."""
        return BatchInput(row["input"].removeprefix(self.source.prefix), row.get("reference", ""))


def find_differences(settings: dict[str, object], expected: dict[str, object]) -> list[str]:
    """Return the keys of `expected` that have another value in `settings`."""
    return [key for key, value in expected.items() if settings.get(key) != value]
