import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from facevouch.runtime.quantise import quantise_graph, quantise_weight
from facevouch.runtime.session import open_session

HEADER = '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]> g (float[N, K] x) => (float[N, M] y)'


def build_model(body, **constants):
    model = onnx.parser.parse_model(f"{HEADER} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    return model


def run_model(model, x):
    return open_session(model.SerializeToString(), threads=1).run(None, {"x": x})[0]


@pytest.mark.parametrize("row_count", [1, 40])
def test_maximum_inputs_do_not_saturate_integer_product(row_count):
    weight, scale = quantise_weight(np.random.default_rng(0).normal(0.5, 1, (256, 64)))
    x = np.full((row_count, 256), 255, np.float32)  # every input becomes the highest level

    actual = run_model(build_model("y = com.microsoft.DynamicQuantizeMatMul(x, w, s)", w=weight, s=scale), x)

    assert np.abs(weight).max() > 100
    np.testing.assert_allclose(actual, x @ weight * scale, rtol=1e-5)


def test_outlier_channels_and_tokens_preserve_accuracy():
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in ((50, 512), (512, 256), 256))
    x[:, 7] *= 40
    x[3] *= 100
    x[4] = weight[7] = weight[:, 9] = 0
    model = build_model("product = MatMul(x, w) y = Add(b, product)", w=weight, b=bias)

    quantise_graph(model.graph)

    expected = x @ weight + bias
    errors = np.linalg.norm(run_model(model, x) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-3 < errors.max() < 0.1
    assert model.ByteSize() < weight.nbytes / 3
