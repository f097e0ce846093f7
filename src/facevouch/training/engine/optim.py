"""The optimiser, with layer-wise decay, and the moving average of the weights."""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from facevouch.training.engine.muon import Muon
from facevouch.training.engine.schedule import Schedule
from facevouch.training.engine.task import TrainingTask


def create_optimizer(task: TrainingTask, schedule: Schedule) -> torch.optim.Optimizer:
    """Create the optimiser of `schedule` for the trainable parameters of `task`.

    Each parameter group has a "scale", by which the scheduled learning rate is multiplied.
    """
    parameters_by_group: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            scale = schedule.layer_decay ** task.count_layers_above(name)
            weight_decay = schedule.weight_decay if task.has_weight_decay(name) else 0
            parameters_by_group[scale, weight_decay].append(parameter)
    groups = [
        {"params": parameters, "scale": scale, "weight_decay": weight_decay}
        for (scale, weight_decay), parameters in parameters_by_group.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=schedule.momentum, fused=True)
    optimizer_class = Muon if schedule.optimizer == "muon" else torch.optim.AdamW
    return optimizer_class(groups, betas=schedule.betas, fused=True)


def get_trainable_state(task: TrainingTask) -> dict[str, Tensor]:
    """Return the state dict of `task` without its frozen parameters. The tensors are not copied."""
    frozen = {name for name, parameter in task.named_parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in task.state_dict().items() if name not in frozen}


class WeightAverage:
    """An exponential moving average, with `decay`, of the trainable weights and buffers of `task`."""

    def __init__(self, task: TrainingTask, decay: float) -> None:
        self._decay = decay
        self._current = {
            name: tensor for name, tensor in get_trainable_state(task).items() if tensor.is_floating_point()
        }
        self.state = {name: tensor.clone() for name, tensor in self._current.items()}

    def update_state(self, step: int) -> None:
        """Add the current weights to the average, after optimiser step `step`."""
        # The decay warms up; otherwise a short run would mostly return its initial weights.
        update_average = get_ema_multi_avg_fn(min(self._decay, (1 + step) / (10 + step)))
        update_average(list(self.state.values()), list(self._current.values()), None)
