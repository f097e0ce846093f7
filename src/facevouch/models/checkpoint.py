"""Saving and loading a liveness or recognition model directory."""

from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from facevouch.base_config import format_validation_error
from facevouch.card import (
    CARD_FILE,
    ONNX_FILE,
    WEIGHTS_FILE,
    Card,
    LivenessCard,
    MotionCard,
    RecognitionCard,
    read_card,
    write_card,
)
from facevouch.errors import ModelError
from facevouch.files import compute_sha256, write_atomically
from facevouch.models import g2v2former, mfsa
from facevouch.models.g2v2former.bases import BASES
from facevouch.runtime.model_directory import verify_file_hash

Model = g2v2former.G2V2former | mfsa.FaceEmbedder


def save_model[CardType: (LivenessCard, MotionCard, RecognitionCard)](
    model: Model, card: CardType, directory: Path
) -> CardType:
    """Write the trained tensors of `model`, and `card`, to `directory`.

    Returns:
        `card` with the model's architecture, base weights and hash filled in.
    """
    state = model.state_dict()
    card_fields: dict[str, object] = {"architecture": model.architecture.model_dump(mode="json")}
    if isinstance(model, g2v2former.G2V2former):
        if card.input.size != model.architecture.size:
            raise ModelError(
                f"input.size is {card.input.size}, but architecture.size is {model.architecture.size}."
            )
        base_names = model.frozen_base_names
        state = {name: tensor for name, tensor in state.items() if name not in base_names}
        if isinstance(card, LivenessCard):
            card_fields["base"] = BASES[model.architecture.base].weights if base_names else None
    write_weights(state, directory)
    (directory / ONNX_FILE).unlink(missing_ok=True)  # it was exported from the previous weights
    card_fields["hashes"] = {WEIGHTS_FILE: compute_sha256(directory / WEIGHTS_FILE)}
    card = card.model_copy(update=card_fields)
    write_card(directory, card)
    return card


def write_weights(state: dict[str, Tensor], directory: Path) -> None:
    """Write the tensors of `state` to the weights file in `directory`."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    write_atomically(directory / WEIGHTS_FILE, save(tensors))


def load_model(directory: Path) -> tuple[Model, Card]:
    """Load the model in `directory`, on the CPU and in evaluation mode, and return it with its card."""
    card = read_card(directory)
    verify_file_hash(directory, card, WEIGHTS_FILE)
    try:
        model = _create_model(card)
        base_names = model.frozen_base_names if isinstance(model, g2v2former.G2V2former) else set()
        state = {name: model.get_parameter(name) for name in base_names}
        model.load_state_dict(state | load_file(directory / WEIGHTS_FILE))
    except ValidationError as cause:
        raise ModelError(
            f"The architecture in {directory / CARD_FILE} is not valid: {format_validation_error(cause)}."
        ) from cause
    except (SafetensorError, RuntimeError) as cause:
        raise ModelError(
            f"{directory / WEIGHTS_FILE} is damaged, or does not match the card's architecture."
        ) from cause
    return model.eval(), card


def _create_model(card: Card) -> Model:
    if not isinstance(card, RecognitionCard):
        architecture = g2v2former.G2V2formerArchitecture.model_validate(card.architecture)
        return g2v2former.G2V2former(architecture, load_base=architecture.frozen)
    return mfsa.FaceEmbedder(mfsa.Architecture.model_validate(card.architecture))
