from facevouch.training.engine.optim import create_optimizer
from tests.training.engine.noise_run import create_liveness_task
from tests.training.engine.toy_task import create_schedule


def test_weight_decay_applies_only_to_layer_matrices():
    task = create_liveness_task()
    names = {parameter: name for name, parameter in task.named_parameters()}
    groups = create_optimizer(task, create_schedule()).param_groups

    decayed = {names[weight] for group in groups if group["weight_decay"] for weight in group["params"]}

    assert decayed == {name for weight, name in names.items() if name.endswith(".weight") and weight.ndim > 1}
    assert {"model.vision.position", "model.graph.time.table", "model.graph.hop_bias.0"} < set(names.values())
