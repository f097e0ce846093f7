"""Detecting test files that were used to set the model's threshold."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from facevouch.card import Card
from facevouch.files import compute_sha256, write_atomically

SEEN_FILE = "seen_samples.txt"

_DIGEST_LENGTH = 16  # hexadecimal digits


def record_calibration_files(model_directory: Path, files: Iterable[Path], original_directory: Path) -> None:
    """List the digests of `files` in `model_directory`, with those that `original_directory` lists."""
    if digests := _read_digests(original_directory) | set(filter(None, map(_compute_digest, files))):
        write_atomically(model_directory / SEEN_FILE, "".join(f"{digest}\n" for digest in sorted(digests)))


def check_calibration_leakage(
    model_directory: Path, card: Card, files: Sequence[Path | bytes], data_name: str
) -> list[str]:
    """Return a warning if the model in `model_directory` was calibrated or adapted on any of `files`.

    A directory with no list of digests is checked by comparing `data_name` with the record in `card`.
    """
    advice = "so these results are optimistic. Evaluate it on other people."
    if digests := _read_digests(model_directory):
        if count := sum(_compute_digest(file) in digests for file in files):
            return [f"The model was calibrated on {count:,} of these {len(files):,} files, {advice}"]
    elif card.calibration and card.calibration.data in (data_name, f"out-of-fold scores on {data_name}"):
        return [f"The model was calibrated on data of the same name, {data_name}, {advice}"]
    return []


def _read_digests(model_directory: Path) -> set[str]:
    file = model_directory / SEEN_FILE
    return set(file.read_text(encoding="ascii", errors="replace").split()) if file.is_file() else set()


def _compute_digest(source: Path | bytes) -> str | None:
    """Hash the content only, so that a renamed file or directory of frames keeps its digest."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()[:_DIGEST_LENGTH]
    try:
        if source.is_dir():
            frame_digests = sorted(map(compute_sha256, filter(Path.is_file, source.rglob("*"))))
            return _compute_digest("".join(frame_digests).encode())
        return compute_sha256(source)[:_DIGEST_LENGTH] if source.is_file() else None
    except OSError:
        return None  # an unreadable file was not scored either
