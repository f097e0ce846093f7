"""Training length, learning rate schedule, optimiser and hardware settings."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from facevouch.base_config import BaseConfig

Fraction = Annotated[float, Field(ge=0, lt=1)]


class Hardware(BaseConfig):
    """Settings that affect only speed and rounding, so they may differ when a run resumes."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # auto: bf16 where the hardware has it
    workers: int | None = Field(None, ge=0)  # data loader processes; None: derived from the CPU count
    compile: bool = False
    recompute: bool = False  # activation checkpointing of transformer blocks: less memory, more time


class Schedule(BaseConfig):
    """The optimiser and its learning rate over a run."""

    steps: int | None = Field(None, ge=1)
    epochs: float | None = Field(None, gt=0)
    warmup: float = Field(0, ge=0)  # in steps if `steps` is set, otherwise in epochs
    batch_size: int = Field(ge=1)  # samples per optimiser step, over all processes
    accumulation: int = Field(1, ge=1)  # forward passes per optimiser step in each process

    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    learning_rate: float = Field(gt=0)
    decay: Literal["cosine", "polynomial"] = "cosine"
    power: float = Field(2, ge=0)  # of the polynomial
    layer_decay: float = Field(1, gt=0, le=1)
    weight_decay: float = Field(0.05, ge=0)
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)  # of AdamW
    momentum: Fraction = 0.9  # of SGD
    clip_norm: float | None = Field(None, gt=0)
    average: Fraction | None = None  # decay of a moving average, which becomes the final weights

    seed: int = Field(0, ge=0, lt=2**32)
    log_every: int = Field(50, ge=1)
    checkpoint_every: int = Field(1000, ge=1)
    hardware: Hardware = Hardware()

    @model_validator(mode="after")
    def _validate_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs, and set the other to null")
        return self

    def disable_workers(self) -> Self:
        """Return a copy with no loader workers, for in-memory samples that each worker might copy."""
        return self.model_copy(update={"hardware": self.hardware.model_copy(update={"workers": 0})})

    def count_steps(self, epoch_size: int) -> int:
        """Return the number of optimiser steps, given `epoch_size` samples per epoch."""
        return self.steps or math.ceil((self.epochs or 0) * epoch_size / self.batch_size)

    def get_learning_rate(self, step: int, epoch_size: int) -> float:
        """Return the learning rate of `step`, counted from 0, given `epoch_size` samples per epoch."""
        warmup = self.warmup if self.steps else self.warmup * epoch_size / self.batch_size
        if step < warmup:
            return self.learning_rate * min(1, (step + 1) / warmup)
        progress = (step - warmup) / (self.count_steps(epoch_size) - warmup)
        if self.decay == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * (1 - progress) ** self.power
