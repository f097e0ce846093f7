"""Tracing a model into an ONNX graph that holds no weights."""

import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from facevouch.card import Card
from facevouch.models.checkpoint import Model
from facevouch.runtime.dummy_inputs import create_dummy_inputs


class _ExportWrapper(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model.compute_outputs(*inputs).values())


def write_graph(model: Model, card: Card, path: Path) -> None:
    """Trace `model` on inputs that match `card`, and write the ONNX graph to `path`.

    The batch size and frame count are dynamic, and each tensor of the state dict is a graph input.
    """
    example = {name: torch.from_numpy(x) for name, x in create_dummy_inputs(card, batch=1, frames=2).items()}
    dynamic_axes = {0: "batch", 1: "frames"} if "frames" in example else {0: "batch"}
    # The TorchScript exporter takes seconds where torch.export takes minutes. It warns of every
    # shape that it might have made constant; the parity check at other shapes detects those.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        output_names = list(model.eval().compute_outputs(**example))
        torch.onnx.export(
            _ExportWrapper(model).eval(),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=output_names,
            dynamic_axes=dict.fromkeys([*example, *output_names], dynamic_axes),
            opset_version=20,
            export_params=False,
            keep_initializers_as_inputs=True,  # or tensors of equal value would be merged
            do_constant_folding=False,
            dynamo=False,
        )
    exported = onnx.load(path)
    for entry in exported.graph.input:
        entry.name = entry.name.removeprefix("model.")
    for node in exported.graph.node:
        node.input[:] = [name.removeprefix("model.") for name in node.input]
    onnx.save(exported, path)
