"""A graph rewrite that runs large blocks one frame at a time, so that activations stay in the CPU cache."""

import re
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, helper

from facevouch.runtime.rewrite import GraphBuilder

# The layer norms that start a residual branch with no cross-frame dependency: an MLP or spatial attention.
_BRANCH_START_PATTERN = re.compile(r"/(norm2|spatial\.\d+/norm1)/LayerNormalization$")
_MIN_WEIGHT_COUNT = 2**21  # a smaller branch already fits in the cache


def insert_frame_loops(graph: onnx.GraphProto) -> None:
    """Wrap each large per-frame residual branch of `graph` in a loop over frames, in place."""
    nodes, sizes = list(graph.node), {tensor.name: prod(tensor.dims) for tensor in graph.initializer}
    looped_outputs: set[str] = set()
    branches = {}  # keyed by output name
    for index, node in enumerate(nodes):
        branch = _find_residual_branch(nodes[index:]) if _BRANCH_START_PATTERN.search(node.name) else []
        produced = {name for branch_node in branch for name in branch_node.output}
        consumed = {name for branch_node in branch for name in branch_node.input if name}
        consumed -= produced | {node.input[0]}
        if consumed <= sizes.keys() and sum(sizes[name] for name in consumed) >= _MIN_WEIGHT_COUNT:
            branches[branch[-1].output[0]] = branch
            looped_outputs |= produced
    builder = GraphBuilder("by_frame")
    for node in nodes:
        if node.output[0] in branches:
            _add_frame_loop(builder, branches[node.output[0]])
        elif node.output[0] not in looped_outputs:
            builder.nodes.append(node)
    builder.write_to(graph)


def _find_residual_branch(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the nodes from `nodes[0]` up to its residual addition, or [] if there is none."""
    norm, *later_nodes = nodes
    branch, produced = [norm], set(norm.output)
    for node in later_nodes:
        if produced.intersection(node.input):
            if node.op_type == "Add" and norm.input[0] in node.input:
                return branch
            branch.append(node)
            produced.update(node.output)
    return []


def _add_frame_loop(builder: GraphBuilder, branch: list[onnx.NodeProto]) -> None:
    """Add a Scan over `branch`, which preserves the shape (B, T, N, D). Its body takes (1, 1, N, D)."""
    tokens, output_name = branch[0].input[0], branch[-1].output[0]
    body_input = helper.make_tensor_value_info(f"{output_name}/frame_in", TensorProto.FLOAT, None)
    body_output = helper.make_tensor_value_info(f"{output_name}/frame_out", TensorProto.FLOAT, None)
    branch[0].input[0], branch[-1].output[0] = body_input.name, body_output.name
    body = helper.make_graph(branch, output_name, [body_input], [body_output])
    frame_shape = builder.add_node("Shape", tokens, start=2)
    loop_shape = builder.add_node("Concat", np.array([-1, 1, 1]), frame_shape, axis=0)
    frames = builder.add_node("Reshape", tokens, loop_shape)
    results = builder.add_node("Scan", frames, body=body, num_scan_inputs=1)
    builder.add_node("Reshape", results, builder.add_node("Shape", tokens))
    builder.nodes[-1].output[0] = output_name
