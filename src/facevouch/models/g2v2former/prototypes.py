"""A head, not in the paper, that scores a frame by its similarity to prototypes of the training frames.

Synthetic paper masks differ from live faces in many unrelated ways, so they are not linearly separable.
"""

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from facevouch.base_config import BaseConfig


class PrototypeSettings(BaseConfig):
    count: PositiveInt
    width: PositiveInt  # of the embedding in which similarity is measured
    sharpness: PositiveFloat  # the decay rate of similarity with cosine distance


class PrototypeHead(nn.Module):
    """Maps features (..., `input_width`) to a logit offset (..., `output_width`).

    `settings` gives the number and width of the prototypes. The head is fitted in closed form.
    """

    def __init__(self, settings: PrototypeSettings, input_width: int, output_width: int) -> None:
        super().__init__()
        self.sharpness = settings.sharpness
        self.project = nn.Linear(input_width, settings.width)
        self.centres = nn.Linear(settings.width, settings.count, bias=False)  # rows of unit length
        self.weigh = nn.Linear(settings.count, output_width, bias=False)
        nn.init.zeros_(self.weigh.weight)
        self.requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        return self.weigh(self.compute_similarity(self.embed_features(features)))

    def embed_features(self, features: Tensor) -> Tensor:
        """Project `features` (..., F) to unit vectors (..., width)."""
        return normalize(self.project(features), dim=-1)

    def compute_similarity(self, embeddings: Tensor) -> Tensor:
        """Return the similarity in (0, 1] of `embeddings` (..., width) to each prototype, (..., count)."""
        return (self.sharpness * (self.centres(embeddings) - 1)).exp()
