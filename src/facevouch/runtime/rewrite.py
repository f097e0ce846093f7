"""Graph rewriting, and decomposition of operators that ONNX Runtime runs slowly on a CPU."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphBuilder:
    """Accumulates the nodes and constants of a graph. Their names start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._prefix = prefix

    def add_node(self, operator: str, *inputs: str | np.ndarray, domain: str = "", **attributes: Any) -> str:
        """Append a node of type `operator` in `domain` with `attributes`, and return its output's name.

        Each of `inputs` is a tensor's name, or an array that becomes a constant.
        """
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constant_name = f"{self._prefix}/constant{len(self._constants)}"
                self._constants.append(numpy_helper.from_array(value, constant_name))
            names.append(value if isinstance(value, str) else self._constants[-1].name)
        name = f"{self._prefix}/{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, domain=domain, **attributes))
        return name

    def add_prelu(self, x: str, slopes: np.ndarray) -> str:
        """Append a PReLU of the tensor `x` (B, C, H, W) with `slopes` (C,), and return its output's name.

        ONNX Runtime fuses these nodes and keeps them in its blocked layout.
        """
        slopes = slopes.reshape(-1, 1, 1, 1)
        negated = self.add_node("Conv", x, -np.ones_like(slopes), group=len(slopes))
        negative_part = self.add_node("Relu", negated)
        return self.add_node("Add", self.add_node("Conv", negative_part, 1 - slopes, group=len(slopes)), x)

    def write_to(self, graph: onnx.GraphProto) -> None:
        """Replace the nodes of `graph` with the accumulated ones, and drop unused constants."""
        subgraphs = [attribute.g for node in self.nodes for attribute in node.attribute]
        subgraph_nodes = [node for subgraph in subgraphs for node in subgraph.node]
        used_names = {name for node in [*self.nodes, *subgraph_nodes] for name in node.input}
        initializers = [
            tensor for tensor in [*graph.initializer, *self._constants] if tensor.name in used_names
        ]
        graph.CopyFrom(helper.make_graph(self.nodes, graph.name, graph.input, graph.output, initializers))


def decompose_operators(graph: onnx.GraphProto) -> None:
    """Decompose each per-channel PRelu and each reflection-padded GridSample in `graph`, in place."""
    builder = GraphBuilder("plain")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        slopes = constants.get(node.input[1]) if node.op_type == "PRelu" else None
        if slopes and len(slopes.dims) == 3 and slopes.dims[0] > 1:
            builder.add_prelu(node.input[0], numpy_helper.to_array(slopes))
            builder.nodes[-1].output[0] = node.output[0]
            continue
        padding = next((attribute for attribute in node.attribute if attribute.name == "padding_mode"), None)
        aligns_corners = any(
            attribute.name == "align_corners" and attribute.i for attribute in node.attribute
        )
        if node.op_type == "GridSample" and padding and padding.s == b"reflection" and not aligns_corners:
            node.input[:], padding.s = _add_reflection(builder, *node.input), b"border"
        builder.nodes.append(node)
    builder.write_to(graph)


def _add_reflection(builder: GraphBuilder, images: str, grid: str) -> list[str]:
    """Return `images` (B, C, H, W) and `grid`, changed so that sampling needs no reflection padding."""
    one, two, four = (np.array(value, np.float32) for value in (1, 2, 4))
    size = builder.add_node("Gather", builder.add_node("Shape", images), np.array([3, 2]))
    size = builder.add_node("Cast", size, to=onnx.TensorProto.FLOAT)
    # A bicubic kernel reaches two pixels beyond the edge.
    for axis in (2, 3):
        before, after = (
            builder.add_node("Gather", images, np.array(indices), axis=axis) for indices in ([1, 0], [-1, -2])
        )
        images = builder.add_node("Concat", before, images, after, axis=axis)
    shifted_grid = builder.add_node("Abs", builder.add_node("Add", grid, one))
    edge_distance = builder.add_node("Abs", builder.add_node("Sub", two, shifted_grid))
    scale = builder.add_node("Div", size, builder.add_node("Add", size, four))
    return [images, builder.add_node("Mul", builder.add_node("Sub", one, edge_distance), scale)]
