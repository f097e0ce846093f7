"""The interfaces that the training loop requires of a task and of its data."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

from torch import Tensor, nn

from facevouch.training.engine.batch_norm import find_batch_norms

_LOOKUP_TABLES = frozenset({"position", "time", "centrality", "hop_bias", "relative_bias"})


class TrainingTask(nn.Module):
    """A model with its training-only heads. Parameters with `requires_grad` are trained."""

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Map `batch` to named scalars, each a batch mean. "loss" is minimised, and all are logged."""
        raise NotImplementedError

    def count_layers_above(self, name: str) -> int:
        """Return the exponent of `schedule.layer_decay` for the parameter `name`."""
        return 0

    def has_weight_decay(self, name: str) -> bool:
        """Return whether the parameter `name` is a matrix or kernel. Vectors and lookup tables are exempt."""
        return self.get_parameter(name).ndim > 1 and _LOOKUP_TABLES.isdisjoint(name.split("."))

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, but keep frozen batch norms in evaluation mode."""
        super().train(mode)
        for layer in find_batch_norms(self):
            if not any(parameter.requires_grad for parameter in layer.parameters()):
                layer.eval()
        return self


class TrainingSampler(Protocol):
    """An infinite, indexed sequence of training samples."""

    def draw(self, index: int) -> Mapping[str, Any]:
        """Return sample `index`, as arrays or numbers.

        It depends only on `index`, so a run can resume exactly.
        """

    def __len__(self) -> int:
        """Return the number of samples in an epoch."""
