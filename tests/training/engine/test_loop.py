import csv
import signal
import subprocess
import sys

import pytest
import torch

from facevouch.errors import TrainingError
from facevouch.training.engine.loop import CHECKPOINT_FILE, fit_task
from tests.training.engine import signal_run
from tests.training.engine.toy_task import SumSampler, ToyTask, create_schedule


def train_toy_task(output_directory, sampler=None, stochastic=True, **overrides):
    task = ToyTask(stochastic)
    fit_task(task, sampler or SumSampler(), create_schedule(**overrides), output_directory)
    return task.state_dict()


def read_log_column(output_directory, column):
    return [
        float(row[column]) for row in csv.DictReader((output_directory / "log.csv").read_text().splitlines())
    ]


def raise_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_loss_decreases_and_is_logged(tmp_path, optimizer):
    train_toy_task(tmp_path, optimizer=optimizer, weight_decay=0, stochastic=False)

    assert read_log_column(tmp_path, "step") == [5, 10, 15, 20, 25, 30]
    assert read_log_column(tmp_path, "loss")[-1] < read_log_column(tmp_path, "loss")[0] / 3
    assert any((tmp_path / "tensorboard").iterdir())


@pytest.mark.parametrize(
    "overrides", [{"average": 0.9, "accumulation": 2}, {"optimizer": "sgd", "clip_norm": 1}]
)
def test_resumed_run_matches_uninterrupted_run(tmp_path, overrides):
    with pytest.raises(KeyboardInterrupt):
        train_toy_task(tmp_path / "interrupted", SumSampler(17 * 8, raise_interrupt), **overrides)

    resumed = train_toy_task(tmp_path / "interrupted", **overrides)

    torch.testing.assert_close(resumed, train_toy_task(tmp_path / "reference", **overrides), rtol=0, atol=0)
    assert read_log_column(tmp_path / "interrupted", "loss") == read_log_column(
        tmp_path / "reference", "loss"
    )


def test_accumulation_and_workers_preserve_update(tmp_path):
    hardware = {"device": "cpu", "precision": "fp32", "workers": 1}

    accumulated = train_toy_task(tmp_path / "split", stochastic=False, accumulation=4, hardware=hardware)

    torch.testing.assert_close(accumulated, train_toy_task(tmp_path / "reference", stochastic=False))


def test_final_weights_are_moving_average(tmp_path):
    constant = {"stochastic": False, "decay": "polynomial", "power": 0}
    expected = ToyTask(stochastic=False).state_dict()
    for step, decay in enumerate([1 / 10, 2 / 11, 0.2]):
        weights = train_toy_task(tmp_path / str(step), steps=step + 1, **constant)
        expected = {name: decay * expected[name] + (1 - decay) * weights[name] for name in weights}

    torch.testing.assert_close(dict(train_toy_task(tmp_path, steps=3, average=0.2, **constant)), expected)


def test_non_finite_loss_raises_and_keeps_last_checkpoint(tmp_path):
    with pytest.raises(TrainingError, match=r"no longer finite by step 15.*holds step 10"):
        train_toy_task(tmp_path, SumSampler(12 * 8, lambda x: x * float("nan")))

    checkpoint = torch.load(tmp_path / CHECKPOINT_FILE, weights_only=True)
    assert checkpoint["step"] == 10
    assert all(tensor.isfinite().all() for tensor in checkpoint["task"].values())


def test_non_finite_weights_are_not_saved(tmp_path):
    task = ToyTask()
    task.layers[0].weight.register_hook(lambda gradient: gradient * float("inf"))

    with pytest.raises(TrainingError, match="weights are no longer finite"):
        fit_task(task, SumSampler(), create_schedule(steps=1), tmp_path)

    assert not (tmp_path / CHECKPOINT_FILE).exists()


def test_fit_rejects_checkpoint_with_pickled_objects(tmp_path):
    torch.save(SumSampler(), tmp_path / CHECKPOINT_FILE)

    with pytest.raises(TrainingError, match="damaged"):
        train_toy_task(tmp_path)


def test_fit_rejects_indivisible_batch_size(tmp_path):
    with pytest.raises(TrainingError, match="must be a multiple"):
        train_toy_task(tmp_path, accumulation=3)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_current_step(tmp_path, signal_number):
    def signal_once(x):
        if not sent:
            sent.append(signal_number)
            signal.raise_signal(signal_number)
        return x

    sent, previous_handler = [], signal.signal(signal_number, lambda *_: sys.exit(128 + signal_number))
    try:
        with pytest.raises(SystemExit):
            train_toy_task(tmp_path / "stopped", SumSampler(17 * 8, signal_once))
    finally:
        signal.signal(signal_number, previous_handler)

    assert torch.load(tmp_path / "stopped" / CHECKPOINT_FILE, weights_only=True)["step"] == 18
    torch.testing.assert_close(
        train_toy_task(tmp_path / "stopped"), train_toy_task(tmp_path / "reference"), rtol=0, atol=0
    )


def test_sigterm_to_the_process_group_saves_the_step_that_workers_are_loading(tmp_path, pytestconfig):
    command = [sys.executable, "-m", signal_run.__name__, tmp_path]

    result = subprocess.run(command, cwd=pytestconfig.rootpath, start_new_session=True, timeout=300)

    assert result.returncode == -signal.SIGTERM
    assert torch.load(tmp_path / CHECKPOINT_FILE, weights_only=True)["step"] == signal_run.SIGNAL_STEP


def test_fp32_training_disables_tf32_and_restores_it(tmp_path):
    precisions = set()

    def record_precision(x):
        precisions.add(torch.backends.cudnn.conv.fp32_precision)
        return x

    train_toy_task(tmp_path, SumSampler(0, record_precision), steps=1)

    assert precisions == {"ieee"}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
