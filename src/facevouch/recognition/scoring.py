"""A recogniser's scoring parameters and thresholds. They work on vectors, and never run the network."""

from collections.abc import Sequence
from math import log
from pathlib import Path

import numpy as np

from facevouch.card import NEIGHBOURHOODS_FILE, TEMPLATE_MAPPING_FILE, RecognitionCard
from facevouch.recognition.cohort_normalisation import Cohort, NormalisedEmbeddings
from facevouch.recognition.template_mapping import TemplateMapping
from facevouch.runtime.model_directory import verify_file_hash

MAX_FPIR = 0.01  # the fraction of non-mated searches that may return a match
DEFAULT_FMR = 0.001  # assumed for a threshold whose card states none


class EmbeddingScorer:
    """Scores embeddings by the `card` and `cohort` of one recogniser.

    `tags` holds the tag of its new templates, and then those of other models in the same embedding space.
    `mapping` maps the templates of the models in `mapped_tags` into that space.
    """

    def __init__(
        self,
        card: RecognitionCard,
        tags: Sequence[str],
        cohort: Cohort | None = None,
        mapping: TemplateMapping | None = None,
    ) -> None:
        self.card = card
        self.tags = tuple(tags)
        self.model = tags[0]
        self.cohort = cohort
        self.mapping = mapping

    @property
    def mapped_tags(self) -> tuple[str, ...]:
        spec = self.card.template_mapping
        return tuple(tag for tag in spec.models if tag not in self.tags) if spec and self.mapping else ()

    def compute_penalties(self, mask_counts: np.ndarray, mapped_counts: np.ndarray) -> np.ndarray:
        """Return what to subtract from pairs' scores, by their `mask_counts` and `mapped_counts` (0 to 2)."""
        table = np.zeros((3, 3), np.float32)
        if spec := self.card.template_mapping:
            table[1:] = spec.penalties, spec.pair_penalties
        return table[mapped_counts, mask_counts]

    def get_threshold(self, mask_count: int) -> float:
        """Return the lowest score that matches, for a pair with `mask_count` masked faces (0, 1 or 2)."""
        return self.card.pair_thresholds[mask_count]

    def get_thresholds(self, first_masked: np.ndarray, second_masked: np.ndarray) -> np.ndarray:
        """Return all pairs' thresholds (N, M), from `first_masked` (N,) and `second_masked` (M,) bool."""
        return np.array(self.card.pair_thresholds)[np.add.outer(first_masked, second_masked, dtype=int)]

    def get_search_threshold(self, mask_count: int, gallery_size: int) -> float:
        """Return the threshold for pairs with `mask_count` masks in a search among `gallery_size` people."""
        pair_threshold, gallery_size = self.get_threshold(mask_count), max(gallery_size, 1)
        if law := self.card.masked_search if mask_count == 2 else self.card.search:
            return max(pair_threshold, 1 - law.scale * gallery_size**-law.power)
        # Model the fraction of non-mated pairs that reach a score `s` as a power of `1 - s`, like the area
        # of a spherical cap. The threshold for one pair, with its false match rate, gives that power.
        exponent = log(MAX_FPIR / gallery_size) / log(self.get_target_fmr())
        return max(pair_threshold, 1 - max(1 - pair_threshold, 0) ** exponent)

    def get_target_fmr(self) -> float:
        """Return the false match rate that the thresholds were calibrated for."""
        calibration = self.card.calibration
        target = calibration.target if calibration and calibration.criterion == "fmr" else None
        return target if target and 0 < target < 1 else DEFAULT_FMR

    def normalise(self, vectors: np.ndarray) -> NormalisedEmbeddings:
        """Prepare this model's unit `vectors` (N, D) for scoring."""
        if self.cohort:
            return self.cohort.normalise(vectors)
        return NormalisedEmbeddings(vectors, np.zeros(len(vectors), vectors.dtype))

    def score_vectors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the scores (N, M) of the unit vectors `first` (N, D) against `second` (M, D)."""
        return self.normalise(first).score_all(self.normalise(second))


def read_cohort(directory: Path, card: RecognitionCard) -> Cohort | None:
    """Read the cohort in the model `directory`, if its `card` lists one."""
    if NEIGHBOURHOODS_FILE not in card.hashes:
        return None
    verify_file_hash(directory, card, NEIGHBOURHOODS_FILE)
    return Cohort.load(directory / NEIGHBOURHOODS_FILE)


def read_mapping(directory: Path, card: RecognitionCard) -> TemplateMapping | None:
    """Read the template mapping in the model `directory`, if its `card` describes one."""
    if card.template_mapping is None:
        return None
    verify_file_hash(directory, card, TEMPLATE_MAPPING_FILE)
    return TemplateMapping.load(directory / TEMPLATE_MAPPING_FILE)
