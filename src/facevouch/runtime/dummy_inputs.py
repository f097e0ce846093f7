"""Dummy inputs for tracing, checking and timing a model."""

import numpy as np

from facevouch.card import Card, RecognitionCard


def create_dummy_inputs(card: Card, *, batch: int, frames: int) -> dict[str, np.ndarray]:
    """Return seeded random inputs for the model of `card`: `batch` items of `frames` frames each.

    A few landmarks lie outside the crop.
    """
    rng, size = np.random.default_rng(frames), card.input.size
    if isinstance(card, RecognitionCard):
        return {"faces": rng.uniform(-1, 1, (batch, 3, size, size)).astype(np.float32)}
    frames *= card.input.views
    return {
        "frames": rng.integers(256, size=(batch, frames, size, size, 3), dtype=np.uint8),
        "landmarks": rng.uniform(-1.05, 1.05, (batch, frames, 68, 3)).astype(np.float32),
    }
