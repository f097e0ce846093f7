"""The interface between scoring code and an inference engine."""

from typing import Protocol

import numpy as np


class Runner(Protocol):
    """Maps named input arrays to named output arrays. Thread-safe.

    Liveness: `frames` (B, T, S, S, 3) uint8 and `landmarks` (B, T, 68, 3) float32 give `logits`
    (B, T, 2) and `features` (B, T, F).

    Recognition: `faces` (B, 3, S, S) float32 gives `embedding` (B, D), and from an MFSA model also
    `masked` (B,) and `attention` (B, 3, 7, 7).
    """

    def __call__(self, inputs: dict[str, np.ndarray], /) -> dict[str, np.ndarray]: ...
