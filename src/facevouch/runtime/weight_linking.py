"""Linking of an exported graph with its trained tensors and its base model, without PyTorch."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import numpy_helper
from safetensors.numpy import load_file

from facevouch.card import WEIGHTS_FILE, Card, LivenessCard
from facevouch.runtime.frame_loop import insert_frame_loops
from facevouch.runtime.pretrained import read_pretrained
from facevouch.runtime.pretrained_assets import fetch_base_weights
from facevouch.runtime.quantise import quantise_graph
from facevouch.runtime.rewrite import decompose_operators
from facevouch.runtime.session import fold_constants


def link_weights(graph_path: Path, directory: Path, card: Card, *, int8: bool) -> bytes:
    """Return a serialised, runnable ONNX model with its weights embedded and its adapters merged.

    Args:
        graph_path: The exported graph, whose weights are inputs.
        directory: The model directory with the trained tensors.
        card: The model's card, which names its base model.
        int8: Whether to quantise the large matrix products.
    """
    with TemporaryDirectory() as temporary_directory:
        folded_path = Path(temporary_directory) / graph_path.name
        fold_constants(_embed_weights(graph_path, directory, card), folded_path)
        model = onnx.load(folded_path)
    decompose_operators(model.graph)
    if int8:
        quantise_graph(model.graph)
        insert_frame_loops(model.graph)
    return model.SerializeToString()


def _embed_weights(graph_path: Path, directory: Path, card: Card) -> bytes:
    base = card.base if isinstance(card, LivenessCard) else None
    tensors = read_pretrained(fetch_base_weights(base)) if base else {}
    tensors |= load_file(directory / WEIGHTS_FILE)
    model = onnx.load(graph_path, load_external_data=False)
    for weight in [entry for entry in model.graph.input if entry.name in tensors]:
        model.graph.initializer.append(numpy_helper.from_array(tensors.pop(weight.name), weight.name))
        model.graph.input.remove(weight)
    return model.SerializeToString()
