"""Bit strings whose Hamming distance estimates the angle between two normalised embeddings (SimHash).

They are taken after mapping and cohort normalisation, since the raw cosine predicts the score poorly.
"""

from functools import cache
from hashlib import shake_256

import numpy as np

SIGNATURE_BITS = 2048  # whatever the embedding's length


def compute_signatures(directions: np.ndarray) -> np.ndarray:
    """Return the signatures (N, SIGNATURE_BITS / 8) uint8 of the unit vectors `directions` (N, D)."""
    hyperplanes = _create_hyperplanes(directions.shape[1])
    if len(directions) == 1:  # BLAS threads would spin on, and slow the networks
        return np.packbits(np.vecdot(hyperplanes, directions) > 0)[None]
    return np.packbits(directions @ hyperplanes.T > 0, axis=1)


@cache
def _create_hyperplanes(dimension: int) -> np.ndarray:
    """Return the normals (SIGNATURE_BITS, dimension).

    Stored signatures depend on them, so they come from a hash: NumPy may change its random streams.
    """
    content = shake_256(b"facevouch signatures").digest(SIGNATURE_BITS * dimension)
    normals = np.frombuffer(content, np.int8).reshape(SIGNATURE_BITS, dimension) + 0.5
    # The nearest orthogonal matrix, which is unique, estimates angles with less variance.
    if dimension < SIGNATURE_BITS:
        eigenvalues, eigenvectors = np.linalg.eigh(normals.T @ normals)
        normals = normals @ (eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T)
    return normals.astype(np.float32)
