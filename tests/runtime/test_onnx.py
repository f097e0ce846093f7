import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from facevouch.bench.workloads import create_random_model
from facevouch.card import ONNX_FILE, WEIGHTS_FILE, FaceSpec, RecognitionCard, read_card
from facevouch.errors import ModelError
from facevouch.export.onnx import export_model
from facevouch.models.checkpoint import save_model
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.onnx import open_runner
from facevouch.runtime.pretrained_assets import CACHE_VARIABLE

THIRD_PARTY_MODEL = """
<ir_version: 8, opset_import: ["": 17]>
third_party (float[1, 3, 112, 112] data) => (float[1, 3] fc1)
{ fc1 = ReduceMean<axes = [2, 3], keepdims = 0>(data) }
"""


@pytest.fixture(scope="module")
def exported_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("exported")
    save_model(*create_random_model("tiny", depth=1), model_directory)
    export_model(model_directory)
    return model_directory


@pytest.fixture
def model_directory(exported_directory, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return shutil.copytree(exported_directory, tmp_path / "model")


def compute_logits(model_directory):
    card = read_card(model_directory)
    return open_runner(model_directory, card)(create_dummy_inputs(card, batch=2, frames=2))["logits"]


def test_second_load_uses_graph_cache(model_directory, monkeypatch):
    first_logits = compute_logits(model_directory)
    monkeypatch.setattr("facevouch.runtime.weight_linking.link_weights", None)

    np.testing.assert_array_equal(compute_logits(model_directory), first_logits)


def test_corrupt_cache_entry_is_rebuilt(model_directory, tmp_path):
    first_logits = compute_logits(model_directory)
    (cached,) = (tmp_path / "cache").rglob("*.onnx")
    intact = cached.read_bytes()
    cached.write_bytes(intact[:-2000] + bytes(1000) + intact[-1000:])

    np.testing.assert_array_equal(compute_logits(model_directory), first_logits)


def test_unwritable_cache_is_tolerated(model_directory, tmp_path):
    (tmp_path / "cache").write_text("not a directory")

    assert np.isfinite(compute_logits(model_directory)).all()


def test_concurrent_first_loads_agree(model_directory):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(compute_logits, [model_directory] * 3))

    np.testing.assert_array_equal(results, [compute_logits(model_directory)] * 3)


def test_changed_weights_invalidate_cache(model_directory):
    first_logits = compute_logits(model_directory)
    model, card = create_random_model("tiny", depth=1)
    model.head.bias.data += 1
    save_model(model, card, model_directory)
    export_model(model_directory)

    np.testing.assert_allclose(compute_logits(model_directory), first_logits + 1, atol=1e-5)


@pytest.mark.parametrize("name", [ONNX_FILE, WEIGHTS_FILE])
def test_modified_file_is_rejected_despite_cache(model_directory, name):
    compute_logits(model_directory)
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:-1])

    with pytest.raises(ModelError, match="damaged"):
        compute_logits(model_directory)


def test_missing_graph_error_suggests_export(model_directory):
    (model_directory / ONNX_FILE).unlink()

    with pytest.raises(ModelError, match="facevouch export"):
        compute_logits(model_directory)


def test_third_party_model_runs_with_own_names_and_fixed_batch(tmp_path):
    onnx.save(onnx.parser.parse_model(THIRD_PARTY_MODEL), tmp_path / ONNX_FILE)
    card = RecognitionCard(name="third_party", threshold=0.3)
    runner, inputs = open_runner(tmp_path, card), create_dummy_inputs(card, batch=4, frames=1)

    np.testing.assert_allclose(runner(inputs)["embedding"], inputs["faces"].mean(axis=(2, 3)), atol=1e-5)
    with pytest.raises(ModelError, match="its card describes"):
        runner(create_dummy_inputs(card.model_copy(update={"input": FaceSpec(size=96)}), batch=1, frames=1))


def test_invalid_model_file_raises_model_error(tmp_path):
    (tmp_path / ONNX_FILE).write_text("<html>")

    with pytest.raises(ModelError, match="Cannot load"):
        open_runner(tmp_path, RecognitionCard(name="third_party", threshold=0.3))
