import numpy as np
import pytest
from safetensors.torch import load_file

from facevouch.bench.workloads import create_random_model
from facevouch.card import ONNX_FILE, WEIGHTS_FILE, ClipSpec, read_card, write_card
from facevouch.errors import ModelError
from facevouch.models.checkpoint import load_model, save_model
from facevouch.models.runner import ModuleRunner, TorchRunner
from facevouch.runtime.dummy_inputs import create_dummy_inputs


@pytest.fixture
def saved_model(tmp_path):
    model, card = create_random_model("tiny", adapter_rank=2)
    return model, save_model(model, card, tmp_path)


def test_saved_model_reproduces_outputs(saved_model, tmp_path):
    model, card = saved_model
    inputs = create_dummy_inputs(card, batch=2, frames=3)

    assert read_card(tmp_path) == card
    assert load_file(tmp_path / WEIGHTS_FILE).keys() == model.state_dict().keys()
    np.testing.assert_equal(TorchRunner(tmp_path)(inputs), ModuleRunner(model)(inputs))


def test_save_model_deletes_stale_onnx_file(saved_model, tmp_path):
    (tmp_path / ONNX_FILE).write_bytes(b"stale")

    save_model(*saved_model, tmp_path)

    assert not (tmp_path / ONNX_FILE).exists()


def test_save_model_rejects_mismatched_input_size(saved_model, tmp_path):
    model, card = saved_model

    with pytest.raises(ModelError, match="224"):
        save_model(model, card.model_copy(update={"input": ClipSpec(size=224)}), tmp_path)


def test_load_model_rejects_modified_weights(saved_model, tmp_path):
    weights = tmp_path / WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")

    with pytest.raises(ModelError, match="damaged"):
        load_model(tmp_path)


@pytest.mark.parametrize(("change", "message"), [({"depth": 3}, "does not match"), ({"colour": 1}, "colour")])
def test_load_model_rejects_mismatched_architecture(saved_model, tmp_path, change, message):
    _, card = saved_model
    write_card(tmp_path, card.model_copy(update={"architecture": card.architecture | change}))

    with pytest.raises(ModelError, match=message):
        load_model(tmp_path)
