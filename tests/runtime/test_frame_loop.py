import numpy as np
import onnx
import pytest

from facevouch.bench.runners import build_linked_graph
from facevouch.bench.workloads import create_random_model
from facevouch.runtime import frame_loop
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.session import open_session


@pytest.fixture(scope="module")
def linked_model():
    model, card = create_random_model("tiny", depth=2, relative_bias=True)
    return build_linked_graph(model, card, int8=False), card


def count_loops(model):
    return sum(node.op_type == "Scan" for node in model.graph.node)


@pytest.mark.parametrize(("batch", "frames"), [(1, 1), (2, 3)])
def test_frame_loop_preserves_outputs(linked_model, monkeypatch, batch, frames):
    original, card = linked_model
    model, inputs = onnx.load_from_string(original), create_dummy_inputs(card, batch=batch, frames=frames)
    monkeypatch.setattr(frame_loop, "_MIN_WEIGHT_COUNT", 1)

    frame_loop.insert_frame_loops(model.graph)

    assert count_loops(model) >= 6
    results = (open_session(content).run(None, inputs) for content in (model.SerializeToString(), original))
    for looped, expected in zip(*results, strict=True):
        np.testing.assert_allclose(looped, expected, atol=1e-5)


def test_small_network_gets_no_loop(linked_model):
    model = onnx.load_from_string(linked_model[0])

    frame_loop.insert_frame_loops(model.graph)

    assert count_loops(model) == 0
