import numpy as np
import onnx
import pytest

from facevouch.runtime.rewrite import decompose_operators
from facevouch.runtime.session import open_session

GRID_SAMPLE_NODE = 'y = GridSample <mode = "{}", padding_mode = "reflection"> (x, b)'


@pytest.mark.parametrize(
    ("body", "shape", "tolerance"),
    [
        ("y = PRelu(x, b)", (3, 1, 1), 1e-6),
        (GRID_SAMPLE_NODE.format("linear"), (1, 40, 40, 2), 1e-4),
        (GRID_SAMPLE_NODE.format("cubic"), (1, 40, 40, 2), 1e-4),
    ],
)
def test_decomposition_preserves_outputs(body, shape, tolerance):
    header = '<ir_version: 9, opset_import: ["": 20]>'
    model = onnx.parser.parse_model(
        f"{header} g (float[1, 3, 40, 40] x) => (float[1, 3, 40, 40] y) {{ {body} }}"
    )
    constant = np.random.default_rng(0).uniform(-1.5, 1.5, shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(constant, "b"))
    feed = {"x": np.sin(np.indices((1, 3, 40, 40)).sum(axis=0) / 7).astype(np.float32)}
    (expected,) = open_session(model.SerializeToString()).run(None, feed)

    decompose_operators(model.graph)

    assert len(model.graph.node) > 1
    np.testing.assert_allclose(
        open_session(model.SerializeToString()).run(None, feed)[0], expected, atol=tolerance
    )
