"""CPU inference for a model directory, with ONNX Runtime."""

import logging
from pathlib import Path

import numpy as np

from facevouch.card import ONNX_FILE, WEIGHTS_FILE, Card, LivenessCard, MotionCard, RecognitionCard
from facevouch.concurrency import map_parallel
from facevouch.errors import FacevouchError, ModelError
from facevouch.runtime.graph_cache import get_or_build_graph
from facevouch.runtime.model_directory import verify_file_hash
from facevouch.runtime.session import Session, open_session

log = logging.getLogger(__name__)


class OnnxRunner:
    """A `Runner` for the `session` of the model that `card` describes.

    It runs each batch item separately, so that no result depends on the other items.
    """

    def __init__(self, session: Session, card: Card) -> None:
        self._session, self._name = session, card.name
        self._is_small_model = _is_small_model(card)
        inputs = [entry.name for entry in session.get_inputs()]
        outputs = [entry.name for entry in session.get_outputs()]
        # A model with no graph stream may have no input for landmarks.
        self._input_names = {name: name for name in inputs}
        self._output_names = {name: name for name in outputs}
        if isinstance(card, RecognitionCard):  # a third-party model has its own input and output names
            self._input_names = {"faces": inputs[0]}
            if "embedding" not in outputs:
                self._output_names = {"embedding": outputs[0]}

    def __call__(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        batch_size = len(next(iter(inputs.values())))
        items = [{name: array[i : i + 1] for name, array in inputs.items()} for i in range(batch_size)]
        is_parallel = self._is_small_model and batch_size > 1
        results = list(map_parallel(self._run_item, items) if is_parallel else map(self._run_item, items))
        return dict(zip(self._output_names, map(np.concatenate, zip(*results, strict=True)), strict=True))

    def _run_item(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            feed = {graph_name: inputs[name] for name, graph_name in self._input_names.items()}
            return self._session.run(list(self._output_names.values()), feed)
        except Exception as cause:  # ONNX Runtime's errors share no base class
            raise ModelError(
                f"The model {self._name} failed on the input that its card describes: {cause}"
            ) from cause


def open_runner(folder: Path, card: Card, *, exact: bool = False) -> OnnxRunner:
    """Load a model whose model.onnx is an exported graph or a complete third-party model.

    Args:
        folder: The model directory.
        card: Its card.
        exact: Whether a liveness model runs entirely in fp32. Otherwise its large products run in int8.
    """
    graph_hash = verify_file_hash(folder, card, ONNX_FILE)
    try:
        model: bytes | Path = folder / ONNX_FILE
        if WEIGHTS_FILE in card.hashes:
            int8 = isinstance(card, LivenessCard) and not exact
            model = _load_linked_model(folder, card, graph_hash, int8=int8)
        return OnnxRunner(open_session(model, threads=1 if _is_small_model(card) else None), card)
    except FacevouchError:
        raise
    except Exception as cause:
        raise ModelError(f"Cannot load the model in {folder}: {cause}") from cause


def _is_small_model(card: Card) -> bool:
    """Return whether the model gains more from one thread per batch item than from intra-op threads."""
    return isinstance(card, MotionCard) or (isinstance(card, RecognitionCard) and bool(card.architecture))


def _load_linked_model(directory: Path, card: Card, graph_hash: str, *, int8: bool) -> bytes:
    def build_model() -> bytes:
        from facevouch.runtime.weight_linking import link_weights  # imports onnx, which a cache hit avoids

        log.info("Preparing the model %s for this machine (once).", card.name)
        return link_weights(directory / ONNX_FILE, directory, card, int8=int8)

    base = card.base if isinstance(card, LivenessCard) else None
    weights_hash = verify_file_hash(directory, card, WEIGHTS_FILE)
    return get_or_build_graph((graph_hash, weights_hash, base, int8), build_model)
