"""The affine map from earlier recognisers' templates into a recogniser's embedding space."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save

from facevouch.files import write_atomically


@dataclass(frozen=True, slots=True)
class TemplateMapping:
    """The field names are the tensor names in its file."""

    linear: np.ndarray  # (D_old, D)
    bias: np.ndarray  # (D,)

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Map the unit `vectors` (N, D_old) to unit vectors (N, D)."""
        mapped = vectors @ self.linear + self.bias
        return mapped / np.linalg.norm(mapped, axis=-1, keepdims=True)

    def save(self, path: Path) -> None:
        """Write the tensors to `path` atomically."""
        tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in asdict(self).items()}
        write_atomically(path, save(tensors))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the mapping that `save` wrote to `path`."""
        return cls(**load_file(path))
