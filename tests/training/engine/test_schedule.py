import pytest
from pydantic import ValidationError

from facevouch.training.engine.optim import create_optimizer
from tests.training.engine.toy_task import ToyTask, create_schedule


def test_learning_rate_warms_up_then_decays_by_cosine():
    schedule = create_schedule(steps=14, warmup=4, learning_rate=2)

    rates = [schedule.get_learning_rate(step, epoch_size=80) for step in (0, 1, 3, 4, 9, 14)]

    assert rates == pytest.approx([0.5, 1, 2, 2, 1, 0])


def test_epoch_schedule_measures_length_and_warmup_in_epochs():
    schedule = create_schedule(steps=None, epochs=3, warmup=1, decay="polynomial", learning_rate=2)

    assert schedule.count_steps(epoch_size=80) == 30
    assert [schedule.get_learning_rate(step, epoch_size=80) for step in (4, 10, 20)] == pytest.approx(
        [1, 2, 0.5]
    )


@pytest.mark.parametrize("length", [{"steps": None}, {"epochs": 2}])
def test_schedule_requires_exactly_one_of_steps_and_epochs(length):
    with pytest.raises(ValidationError, match="either steps or epochs"):
        create_schedule(**length)


def test_optimizer_groups_apply_layer_decay_and_weight_decay():
    task = ToyTask(stochastic=False)
    task.count_layers_above = lambda name: 2 * name.startswith("layers.0")
    task.layers[2].bias.requires_grad_(False)

    groups = create_optimizer(task, create_schedule(layer_decay=0.5, weight_decay=0.1)).param_groups

    actual = {
        tuple(p.shape): (group["scale"], group["weight_decay"]) for group in groups for p in group["params"]
    }
    assert actual == {(8, 4): (0.25, 0.1), (8,): (0.25, 0), (1, 8): (1, 0.1)}
