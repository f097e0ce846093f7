"""A run's losses over time, as `log.csv` and for TensorBoard."""

import csv
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from facevouch.data.table import write_table

LOG_FILE = "log.csv"


class MetricsLog:
    """Writes a run's metrics to `directory`.

    Rows after `resume_step` are dropped, since those steps are repeated.
    """

    def __init__(self, directory: Path, resume_step: int) -> None:
        self._path = directory / LOG_FILE
        self._summary_writer = SummaryWriter(str(directory / "tensorboard"), purge_step=resume_step + 1)
        existing_lines = self._path.read_text("utf-8").splitlines() if self._path.exists() else []
        existing_rows = csv.DictReader(existing_lines)
        self._rows: list[dict] = [row for row in existing_rows if int(row["step"]) <= resume_step]

    def write_metrics(self, step: int, metrics: dict[str, float]) -> None:
        """Record the named `metrics` for `step`."""
        for name, value in metrics.items():
            self._summary_writer.add_scalar(name, value, step)
        self._rows.append({"step": step} | {name: f"{value:.6g}" for name, value in metrics.items()})
        write_table(self._path, list(self._rows[-1]), (list(row.values()) for row in self._rows))

    def close(self) -> None:
        self._summary_writer.close()
