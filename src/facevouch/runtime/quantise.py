"""Dynamic int8 quantisation of a graph's large matrix products, with no calibration data.

Vision transformers have outlier channels and outlier tokens, which would leave few of the 256 levels to the
other values. A Hadamard rotation spreads each outlier channel over its block, and a per-token scale
normalises the tokens. Both are inverted exactly, so rounding is the only error.
"""

import numpy as np
import onnx
from onnx import numpy_helper

from facevouch.runtime.rewrite import GraphBuilder

_MIN_WEIGHT_COUNT = 2**17  # smaller products gain nothing; this excludes the graph stream and the head
_BLOCK_SIZE = 32  # channels that are rotated together
_CHANNELS = np.arange(_BLOCK_SIZE)
_HADAMARD = (-1.0) ** np.bitwise_count(_CHANNELS[:, None] & _CHANNELS) / _BLOCK_SIZE**0.5
# Random signs prevent the rotation from concentrating a block's mean in one channel.
_ROTATION = (np.random.RandomState(0).choice([-1, 1], (_BLOCK_SIZE, 1)) * _HADAMARD).astype(np.float32)


def quantise_graph(graph: onnx.GraphProto) -> None:
    """Quantise each large product with a constant weight in `graph`, fusing its bias, in place."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    consumers = {name: node for node in graph.node for name in node.input}
    builder = _Int8GraphBuilder()
    for node in graph.node:
        if node.output[0] in builder.replaced_outputs:
            continue
        weight = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or not _is_quantisable(node, weight):
            builder.nodes.append(node)
            continue
        addition = consumers[node.output[0]]  # every linear layer here has a bias
        (bias,) = set(addition.input) - {node.output[0]}
        builder.add_linear(node.input[0], numpy_helper.to_array(weight), bias, addition.output[0])
    builder.write_to(graph)


def quantise_weight(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantise `weight` (inputs, outputs) to int8 of that shape and float32 scales (outputs,).

    A CPU without VNNI sums the products of two adjacent inputs in 16 bits, which can saturate. Limiting each
    such pair of weights to a sum of 128 prevents that, and loses less precision than 7-bit weights.
    """
    max_magnitude = np.maximum(np.abs(weight).max(axis=0), np.abs(weight[::2] + weight[1::2]).max(axis=0))
    scale = np.where(max_magnitude > 0, max_magnitude / 127, 1)
    return np.rint(weight / scale).astype(np.int8), scale.astype(np.float32)


def _is_quantisable(node: onnx.NodeProto, weight: onnx.TensorProto) -> bool:
    is_large = len(weight.dims) == 2 and np.prod(weight.dims) >= _MIN_WEIGHT_COUNT
    # Quantising the patch embedding alone costs as much accuracy as quantising all the blocks.
    is_sensitive = "/embed/" in node.name or "/prototypes/" in node.name
    return bool(is_large) and weight.dims[0] % _BLOCK_SIZE == 0 and not is_sensitive


class _Int8GraphBuilder(GraphBuilder):
    def __init__(self) -> None:
        super().__init__("int8")
        self.replaced_outputs: set[str] = set()

    def add_linear(self, x: str, weight: np.ndarray, bias: str, output_name: str) -> None:
        """Append the nodes for `x @ weight + bias`, with `weight` (inputs, outputs), as `output_name`."""
        input_width, output_width = weight.shape
        rotated_weight = (_ROTATION.T @ weight.reshape(-1, _BLOCK_SIZE, output_width)).reshape(weight.shape)
        blocks = self.add_node("Reshape", x, np.array([-1, _BLOCK_SIZE]))
        rotated_blocks = self.add_node("MatMul", blocks, _ROTATION)
        rotated = self.add_node("Reshape", rotated_blocks, self.add_node("Shape", x))
        if output_width > input_width:  # the input comes from a layer norm, so its tokens are normalised
            self._add_quantised_product(rotated, rotated_weight, bias)
        else:
            minimum = self.add_node("ReduceMin", rotated, np.array([-1]))
            maximum = self.add_node("ReduceMax", rotated, np.array([-1]))
            peak = self.add_node("Max", self.add_node("Neg", minimum), maximum, np.array(1e-12, np.float32))
            product = self._add_quantised_product(self.add_node("Div", rotated, peak), rotated_weight, "")
            self.add_node("Add", self.add_node("Mul", product, peak), bias)
        self.nodes[-1].output[0] = output_name
        self.replaced_outputs.add(output_name)

    def _add_quantised_product(self, x: str, weight: np.ndarray, bias: str) -> str:
        int8_weight, scale = quantise_weight(weight)
        return self.add_node("DynamicQuantizeMatMul", x, int8_weight, scale, "", bias, domain="com.microsoft")
