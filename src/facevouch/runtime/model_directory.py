"""The files of a model directory, and their verification against its card."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facevouch.card import (
    CARD_FILE,
    MOTION_DIRECTORY,
    NEIGHBOURHOODS_FILE,
    ONNX_FILE,
    TEMPLATE_MAPPING_FILE,
    WEIGHTS_FILE,
    Card,
    read_card,
)
from facevouch.errors import ModelError
from facevouch.files import compute_sha256


def verify_file_hash(directory: Path, card: Card, filename: str) -> str:
    """Return the SHA-256 of `filename` in `directory`.

    Raises `ModelError` if the file is missing, or if `card` lists another hash for it.
    """
    if not (directory / filename).is_file():
        is_exportable = filename == ONNX_FILE and (directory / WEIGHTS_FILE).is_file()
        remedy = (
            f"Run `facevouch export {directory}`." if is_exportable else "Copy the whole model directory."
        )
        raise ModelError(f"There is no {filename} in {directory}.", remedy)
    digest = compute_sha256(directory / filename)
    if any(listed == filename and expected != digest for listed, expected in card.hashes.items()):
        raise ModelError(
            f"{directory / filename} is damaged, or is not the file that its card describes.",
            "Copy the whole model directory again.",
        )
    return digest


def list_model_files(directory: Path) -> list[str]:
    """Return the relative paths of the files in `directory` that the model needs besides its card."""
    motion_filenames = [f"{MOTION_DIRECTORY}/{filename}" for filename in (CARD_FILE, WEIGHTS_FILE, ONNX_FILE)]
    known_filenames = WEIGHTS_FILE, ONNX_FILE, NEIGHBOURHOODS_FILE, TEMPLATE_MAPPING_FILE, *motion_filenames
    filenames = [filename for filename in known_filenames if (directory / filename).is_file()]
    if ONNX_FILE not in filenames or WEIGHTS_FILE in read_card(directory).hashes:
        return filenames
    import onnx  # slow to import, and only a third-party model has external weight files

    graph = onnx.load(directory / ONNX_FILE, load_external_data=False)
    return [*filenames, *sorted(set(_find_external_files(graph)))]


def _find_external_files(message: Any) -> Iterator[str]:
    """Recurse into an ONNX `message`: attributes, subgraphs and functions also contain tensors."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type:
            for submessage in [value] if hasattr(value, "ListFields") else value:
                yield from _find_external_files(submessage)
