"""A training run that sends SIGTERM to its own process group, as a job scheduler would.

Run it as a module in a new session, with the output directory as its argument.
"""

import os
import signal
import sys
from pathlib import Path

from facevouch.training.engine.loop import fit_task
from tests.training.engine.toy_task import SumSampler, ToyTask, create_schedule

BATCH_SIZE = 64
SIGNAL_STEP = 2  # counted from 1


class SignallingSampler(SumSampler):
    """Sends the signal while it loads step `SIGNAL_STEP`, which then needs many more batches."""

    def __init__(self):
        super().__init__()
        self.process_group = os.getpid()  # a group ID only if this process leads its own session

    def draw(self, index):
        if index == (SIGNAL_STEP - 1) * BATCH_SIZE + 8:  # beyond what the previous step prefetches
            os.killpg(self.process_group, signal.SIGTERM)
        return super().draw(index)


if __name__ == "__main__":
    hardware = {"device": "cpu", "precision": "fp32", "workers": 1}
    settings = create_schedule(batch_size=BATCH_SIZE, accumulation=BATCH_SIZE, hardware=hardware)
    fit_task(ToyTask(stochastic=False), SignallingSampler(), settings, Path(sys.argv[1]))
