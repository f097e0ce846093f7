"""A convolutional ONNX graph as a PyTorch module, so that a teacher runs in batches on any device."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional


def _apply_convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
    return functional.conv2d(x, weight, bias, strides, (top, left), dilations, attributes.get("group", 1))


def _apply_gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    x = x.T if attributes.get("transA") else x
    product = attributes.get("alpha", 1) * (x @ (weight.T if attributes.get("transB") else weight))
    return product if bias is None else product + attributes.get("beta", 1) * bias


def _apply_batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **attributes: Any
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5))


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": _apply_batch_norm,
    "Conv": _apply_convolution,
    "Flatten": lambda x, axis=1: x.flatten(axis).flatten(0, axis - 1),
    "Gemm": _apply_gemm,
    "GlobalAveragePool": lambda x: x.mean(dim=(2, 3), keepdim=True),
    "Identity": lambda x: x,
    "Mul": torch.mul,
    "PRelu": lambda x, slopes: functional.prelu(x, slopes.flatten()),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Sub": torch.sub,
}


def is_convertible(graph: onnx.GraphProto) -> bool:
    """Return whether `OnnxModule` implements every node of `graph`."""
    return all(
        node.op_type in _OPERATORS and _read_attributes(node).get("auto_pad", b"NOTSET") == b"NOTSET"
        for node in graph.node
    )


class OnnxModule(nn.Module):
    """Maps the first input of `graph` to the list of its outputs."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        self._constant_names = [tensor.name for tensor in graph.initializer]
        self.constants = nn.ParameterList(
            nn.Parameter(torch.tensor(numpy_helper.to_array(tensor)), requires_grad=False)
            for tensor in graph.initializer
        )
        self._input_name = graph.input[0].name
        self._output_names = [value.name for value in graph.output]
        self._nodes = [
            (_OPERATORS[node.op_type], list(filter(None, node.input)), node.output[0], _read_attributes(node))
            for node in graph.node
        ]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Run the graph on `images` (B, 3, S, S)."""
        values = dict(zip(self._constant_names, self.constants, strict=True)) | {self._input_name: images}
        for operator, inputs, output, attributes in self._nodes:
            values[output] = operator(*(values[name] for name in inputs), **attributes)
        return [values[name] for name in self._output_names]


def _read_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
