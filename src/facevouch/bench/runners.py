"""Creating the runner that `check` would use, from a preset or a model directory."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from facevouch.bench.workloads import create_random_model
from facevouch.card import ONNX_FILE, LivenessCard, read_typed_card
from facevouch.export.graph import write_graph
from facevouch.models.checkpoint import load_model, save_model
from facevouch.models.g2v2former import G2V2former
from facevouch.models.runner import ModuleRunner
from facevouch.runtime.onnx import OnnxRunner
from facevouch.runtime.runner import Runner
from facevouch.runtime.session import open_session
from facevouch.runtime.weight_linking import link_weights


def load_or_create_model(source: Path | str) -> tuple[G2V2former, LivenessCard]:
    """Load the model directory `source`, or create the preset of that name with random weights."""
    if isinstance(source, str):
        return create_random_model(source)
    card = read_typed_card(LivenessCard, source)
    return cast(G2V2former, load_model(source)[0]), card


def create_runner(model: G2V2former, card: LivenessCard, device: str) -> Runner:
    """Create the runner that `check` would use on `device` for `model` and `card`, without caching it."""
    if device != "cpu":
        return ModuleRunner(model, device)
    return OnnxRunner(open_session(build_linked_graph(model, card)), card)


def build_linked_graph(model: G2V2former, card: LivenessCard, *, int8: bool = True) -> bytes:
    """Export `model` with `card`, and return the ONNX graph with its weights linked, quantised if `int8`."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        card = save_model(model, card, directory)
        write_graph(model, card, directory / ONNX_FILE)
        return link_weights(directory / ONNX_FILE, directory, card, int8=int8)
