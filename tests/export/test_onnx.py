import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from typer.testing import CliRunner

from facevouch.bench.workloads import create_random_model
from facevouch.card import ONNX_FILE, WEIGHTS_FILE, ClipSpec, LivenessCard, RecognitionCard, read_card
from facevouch.cli.app import app
from facevouch.errors import ExportError
from facevouch.export import onnx as export
from facevouch.export.onnx import export_model
from facevouch.models import mfsa
from facevouch.models.checkpoint import save_model
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.models.runner import ModuleRunner
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.onnx import open_runner
from facevouch.runtime.pretrained_assets import DINOV2_SMALL
from facevouch.runtime.session import open_session
from facevouch.runtime.weight_linking import link_weights


@pytest.fixture(autouse=True)
def temporary_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("facevouch.runtime.graph_cache.get_cache_directory", lambda: tmp_path / "cache")


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"guidance": False, "landmarks": False, "temporal": "joint"},
        {"guidance": False, "landmarks": False, "temporal": "pipeline"},
        {"guidance": False, "landmarks": False, "temporal": "conv2plus1d"},
    ],
)
def test_exported_graph_supports_dynamic_batch_size_and_frame_count(tmp_path, overrides):
    model, card = create_random_model("tiny", **overrides)
    save_model(model, card, tmp_path)

    card = export_model(tmp_path)

    session = open_session(link_weights(tmp_path / ONNX_FILE, tmp_path, card, int8=False))
    for batch, frames in ((3, 1), (2, 5), (1, 12)):
        inputs = create_dummy_inputs(card, batch=batch, frames=frames)
        outputs = session.run(None, {entry.name: inputs[entry.name] for entry in session.get_inputs()})
        assert_close(dict(zip(("logits", "features"), outputs, strict=True)), ModuleRunner(model)(inputs))


def test_export_stores_weights_once_and_omits_frozen_base(tmp_path, portrait):
    architecture = G2V2formerArchitecture.from_preset(
        "video", depth=3, temporal_layers=(1,), taps=(2,), size=56, adapter_rank=4, texture=0
    )
    torch.manual_seed(0)
    model = G2V2former(architecture)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.002)
    save_model(model, LivenessCard(name="small", threshold=0.5, input=ClipSpec(size=56)), tmp_path)

    card = export_model(tmp_path)

    trainable_names = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert card.base == DINOV2_SMALL
    assert load_file(tmp_path / WEIGHTS_FILE).keys() == trainable_names | {"vision.position"}
    assert (tmp_path / ONNX_FILE).stat().st_size < 500_000
    inputs = create_dummy_inputs(card, batch=1, frames=1) | {
        "frames": portrait[None, None, :448:8, :448:8].copy()
    }
    expected = ModuleRunner(model)(inputs)
    assert_close(open_runner(tmp_path, card, exact=True)(inputs), expected)
    error = open_runner(tmp_path, card)(inputs)["features"] - expected["features"]
    assert 1e-3 < np.linalg.norm(error) / np.linalg.norm(expected["features"]) < 0.05


def test_export_command_exports_recognition_model(tmp_path):
    model = mfsa.FaceEmbedder(mfsa.Architecture(depths=(1, 1, 1, 1), widths=(8, 8, 16, 16), embedding=8))
    save_model(model, RecognitionCard(name="small", threshold=0.3), tmp_path)

    assert CliRunner().invoke(app, ["export", str(tmp_path)]).exit_code == 0

    card = read_card(tmp_path)
    inputs = create_dummy_inputs(card, batch=3, frames=1)
    assert_close(open_runner(tmp_path, card)(inputs), ModuleRunner(model)(inputs))


def test_parity_failure_raises_and_writes_nothing(tmp_path, monkeypatch):
    model, card = create_random_model("tiny", depth=1)
    card = save_model(model, card, tmp_path)
    different_model, _ = create_random_model("tiny", depth=1)
    different_model.vision.pixel_mean += 50
    write_graph = export.write_graph
    monkeypatch.setattr(export, "write_graph", lambda _, *arguments: write_graph(different_model, *arguments))

    with pytest.raises(ExportError, match="differ"):
        export_model(tmp_path)

    assert not (tmp_path / ONNX_FILE).exists()
    assert read_card(tmp_path) == card
