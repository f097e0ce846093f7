"""A small task with dropout and batch norm, for testing the training loop in isolation."""

import numpy as np
import torch
from torch import nn

from facevouch.training.engine.schedule import Schedule
from facevouch.training.engine.task import TrainingTask


class ToyTask(TrainingTask):
    def __init__(self, stochastic=True):
        super().__init__()
        torch.manual_seed(0)
        stochastic_layers = [nn.BatchNorm1d(8), nn.Dropout(0.2)] if stochastic else []
        self.layers = nn.Sequential(nn.Linear(4, 8), *stochastic_layers, nn.Tanh(), nn.Linear(8, 1))

    def forward(self, batch):
        return {"loss": (self.layers(batch["x"])[:, 0] - batch["y"]).square().mean()}


class SumSampler:
    """Samples whose target is the sum of their inputs. `transform` applies from index `transform_from`."""

    def __init__(self, transform_from=None, transform=None):
        self.transform_from, self.transform = transform_from, transform

    def draw(self, index):
        x = np.random.default_rng(index).normal(size=4).astype(np.float32)
        if self.transform and index >= self.transform_from:
            x = self.transform(x)
        return {"x": x, "y": x.sum()}

    def __len__(self):
        return 80


def create_schedule(**overrides):
    hardware = {"device": "cpu", "precision": "fp32", "workers": 0}
    settings = {"steps": 30, "batch_size": 8, "learning_rate": 0.03, "log_every": 5, "checkpoint_every": 10}
    return Schedule(**settings | {"hardware": hardware} | overrides)
