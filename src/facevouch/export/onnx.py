"""Exporting a model directory to ONNX, with a parity check against PyTorch."""

from pathlib import Path

import numpy as np

from facevouch.card import ONNX_FILE, Card, write_card
from facevouch.errors import ExportError
from facevouch.export.graph import write_graph
from facevouch.files import compute_sha256, stage_files
from facevouch.models.checkpoint import load_model
from facevouch.models.runner import ModuleRunner
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.onnx import OnnxRunner
from facevouch.runtime.runner import Runner
from facevouch.runtime.session import open_session
from facevouch.runtime.weight_linking import link_weights

_TOLERANCE = 1e-3  # relative to max(1, the output's largest absolute value)


def export_model(directory: Path) -> Card:
    """Write model.onnx in `directory`, add its hash to the card, and return the card.

    Raises:
        ExportError: If the exported model's outputs differ from PyTorch's. Nothing is written.
    """
    model, card = load_model(directory)
    torch_runner = ModuleRunner(model)
    with stage_files(directory) as staging_directory:
        graph_path = staging_directory / ONNX_FILE
        write_graph(model, card, graph_path)
        onnx_runner = OnnxRunner(open_session(link_weights(graph_path, directory, card, int8=False)), card)
        for frames in (1, 3, 8):
            _check_parity(torch_runner, onnx_runner, create_dummy_inputs(card, batch=1, frames=frames))
        card = card.model_copy(update={"hashes": card.hashes | {ONNX_FILE: compute_sha256(graph_path)}})
        write_card(staging_directory, card)
    return card


def _check_parity(torch_runner: Runner, onnx_runner: Runner, inputs: dict[str, np.ndarray]) -> None:
    actual = onnx_runner(inputs)
    for name, expected in torch_runner(inputs).items():
        error = np.abs(actual[name] - expected).max() / max(np.abs(expected).max(), 1)
        if not error <= _TOLERANCE:  # NaN fails too
            raise ExportError(
                f"The exported model's {name} differ from PyTorch's by {error:.2g}, above {_TOLERANCE:g}.",
                "Nothing was written. If training diverged, train again at a lower learning rate.",
            )
