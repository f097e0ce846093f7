"""The training loop, shared by all tasks."""

import math
import pickle
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from facevouch.errors import TrainingError
from facevouch.files import stage_path
from facevouch.models.cuda import disable_tf32
from facevouch.models.layers.block import Block, checkpoint_activations, compile_blocks
from facevouch.progress import track_progress
from facevouch.training.engine.batch_norm import share_batch_statistics
from facevouch.training.engine.batches import load_batches
from facevouch.training.engine.hardware import create_autocast, launch_fabric, wait_for_all_processes
from facevouch.training.engine.log import MetricsLog
from facevouch.training.engine.optim import WeightAverage, create_optimizer, get_trainable_state
from facevouch.training.engine.schedule import Schedule
from facevouch.training.engine.stopping import DeferredStop
from facevouch.training.engine.task import TrainingSampler, TrainingTask

CHECKPOINT_FILE = "checkpoint.pt"


def fit_task(
    task: TrainingTask, sampler: TrainingSampler, schedule: Schedule, output_directory: Path
) -> None:
    """Train `task` in place, and leave it on its device in evaluation mode.

    SIGTERM and Ctrl-C take effect once the current step is complete and saved.

    Args:
        task: The model and its losses.
        sampler: The training samples.
        schedule: The optimiser, learning rate and hardware.
        output_directory: Receives the logs and the checkpoint. If it holds a checkpoint, training resumes
            from it and ends with the weights of an uninterrupted run.
    """
    trainer = _Trainer(task, schedule, output_directory / CHECKPOINT_FILE)
    total_steps = schedule.count_steps(len(sampler))
    steps = range(trainer.load_checkpoint(), total_steps)
    with DeferredStop(trainer.fabric.device) as stop, ExitStack() as stack:
        if schedule.hardware.precision == "fp32":
            stack.enter_context(disable_tf32())
        batches = stack.enter_context(closing(load_batches(sampler, schedule, steps, trainer.fabric)))
        is_main = trainer.fabric.is_global_zero
        log = stack.enter_context(closing(MetricsLog(output_directory, steps.start))) if is_main else None
        logged_step, logged_time = steps.start, time.monotonic()
        for step in track_progress(steps, "Training", len(steps)) if is_main else steps:
            learning_rate = schedule.get_learning_rate(step, len(sampler))
            trainer.run_step(step, learning_rate, [next(batches) for _ in range(schedule.accumulation)])
            completed_steps = step + 1
            should_stop = stop.is_requested()
            is_last_step = should_stop or completed_steps == total_steps
            should_save = is_last_step or completed_steps % schedule.checkpoint_every == 0
            if not should_save and completed_steps % schedule.log_every:
                continue
            losses = trainer.reduce_losses(completed_steps)
            if log:
                sample_count = (completed_steps - logged_step) * schedule.batch_size
                speed = sample_count / (time.monotonic() - logged_time)
                metrics = losses | {"learning_rate": learning_rate, "samples_per_second": speed}
                log.write_metrics(completed_steps, metrics)
                logged_step, logged_time = completed_steps, time.monotonic()
            if should_save:
                trainer.save_checkpoint(completed_steps)
            if should_stop:
                wait_for_all_processes()  # torchrun terminates the other processes when one exits
                break
    if trainer.saved_step < total_steps:  # the application's own signal handler returned without exiting
        raise TrainingError(f"Training was stopped at step {trainer.saved_step}.", "Run it again to resume.")
    if trainer.average:
        task.load_state_dict(trainer.average.state, strict=False)
    task.eval()


class _Trainer:
    """A task with its optimiser and checkpoint."""

    def __init__(self, task: TrainingTask, schedule: Schedule, checkpoint_path: Path) -> None:
        self.task, self.schedule, self.checkpoint_path = task, schedule, checkpoint_path
        self.fabric = launch_fabric(schedule.hardware)
        task.train()
        if self.fabric.world_size > 1:
            share_batch_statistics(task)
        if schedule.hardware.recompute:
            checkpoint_activations(task)
        if schedule.hardware.compile:
            _compile_task(task)
        self.wrapped_task = self.fabric.setup_module(task)
        self.precision = create_autocast(schedule.hardware, self.fabric.device)
        self.optimizer = create_optimizer(task, schedule)
        self.average = WeightAverage(task, schedule.average) if schedule.average else None
        self.losses: dict[str, list[Tensor]] = defaultdict(list)
        self.saved_step = 0

    def run_step(self, step: int, learning_rate: float, batches: list[dict[str, Tensor]]) -> None:
        """Take one optimiser step on `batches`, without synchronising with the device."""
        # Dropout and masks are seeded by the step, so a checkpoint needs no generator state.
        seed_sequence = np.random.SeedSequence([self.schedule.seed, step, self.fabric.global_rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        for batch in batches:
            with self.fabric.no_backward_sync(self.wrapped_task, enabled=batch is not batches[-1]):
                with self.precision:
                    losses = self.wrapped_task(batch)
                self.fabric.backward(losses["loss"] / len(batches))
            for name, loss in losses.items():
                self.losses[name].append(loss.detach())
        if self.schedule.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.task.parameters(), self.schedule.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.average:
            self.average.update_state(step)

    def reduce_losses(self, step: int) -> dict[str, float]:
        """Return the mean losses of all processes since the last call. Raise if the loss is not finite."""
        local = torch.stack([torch.stack(losses).float().mean() for losses in self.losses.values()])
        means = dict(zip(self.losses, self.fabric.strategy.all_reduce(local).tolist(), strict=True))
        self.losses.clear()
        if not math.isfinite(means["loss"]):
            raise self._create_divergence_error("loss is", step)
        return means

    def save_checkpoint(self, step: int) -> None:
        # A finite loss can still have had an infinite gradient.
        if not all(parameter.isfinite().all() for parameter in self.task.parameters()):
            raise self._create_divergence_error("weights are", step)
        if self.fabric.is_global_zero:
            state = {
                "step": step,
                "task": get_trainable_state(self.task),
                "optimizer": self.optimizer.state_dict(),
                "average": self.average.state if self.average else {},
            }
            with stage_path(self.checkpoint_path) as temporary_path:
                torch.save(state, temporary_path)
        self.saved_step = step

    def load_checkpoint(self) -> int:
        """Load the checkpoint and return its step, or return 0 if there is none."""
        if self.checkpoint_path.exists():
            try:
                state = torch.load(self.checkpoint_path, map_location=self.fabric.device, weights_only=True)
                self.task.load_state_dict(state["task"], strict=False)
                self.optimizer.load_state_dict(state["optimizer"])
                if self.average:
                    self.average.state = state["average"]
                self.saved_step = state["step"]
            except (OSError, EOFError, KeyError, RuntimeError, ValueError, pickle.UnpicklingError) as cause:
                raise TrainingError(
                    f"{self.checkpoint_path} is damaged, or is not a checkpoint of this run.",
                    "Delete it to start the run again.",
                ) from cause
        return self.saved_step

    def _create_divergence_error(self, quantity: str, step: int) -> TrainingError:
        note = f" {self.checkpoint_path} still holds step {self.saved_step}." if self.saved_step else ""
        return TrainingError(
            f"The {quantity} no longer finite by step {step}.{note}",
            "Resume with schedule.hardware.precision=fp32, or start a run with a lower learning rate.",
        )


def _compile_task(task: TrainingTask) -> None:
    if any(isinstance(module, Block) for module in task.modules()):
        compile_blocks(task)  # the blocks share their compiled code, so this takes seconds
    else:
        task.compile()
