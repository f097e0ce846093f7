"""Quality scores for recognition. Crops of low quality resemble each other, and must not be matched."""

from dataclasses import dataclass

import numpy as np

from facevouch.reasons import Reason

# In the order of a recogniser's defect probabilities. None is a face with no defect.
DEFECTS = (None, Reason.NO_FACE, Reason.TOO_BLURRED, Reason.TOO_BRIGHT, Reason.TOO_DARK, Reason.FACE_COVERED)
MIN_FACE_QUALITY = 0.28  # most false detections score under it
_NO_FACE = DEFECTS.index(Reason.NO_FACE)


@dataclass(frozen=True, slots=True)
class QualityEstimates:
    """A model's quality estimates for N crops."""

    expected_cosines: np.ndarray  # (N,): between each embedding and that of a clear photo
    defects: np.ndarray  # (N, len(DEFECTS)) probabilities
    threshold: float  # the lowest score that may be matched

    @property
    def scores(self) -> np.ndarray:
        """(N,), from 0 for a non-face to 1."""
        is_non_face = (self.defects[:, _NO_FACE] >= 0.5) & (self.expected_cosines < MIN_FACE_QUALITY)
        return np.where(is_non_face, 0, self.expected_cosines)

    @property
    def is_sufficient(self) -> np.ndarray:
        """(N,) bool: which crops may be matched."""
        return self.scores >= self.threshold

    def get_defect(self) -> Reason:
        """Return the most probable defect of the crops whose quality is insufficient."""
        defects = self.defects[~self.is_sufficient].mean(axis=0)
        if defects[_NO_FACE] >= 0.5:
            return Reason.NO_FACE
        probabilities = {
            defect: probability
            for defect, probability in zip(DEFECTS, defects, strict=True)
            if defect and defect != Reason.NO_FACE
        }
        most_probable = max(probabilities, key=probabilities.__getitem__)
        return most_probable if probabilities[most_probable] > defects[0] else Reason.FACE_UNCLEAR
