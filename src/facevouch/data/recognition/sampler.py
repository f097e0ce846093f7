"""Indexed training samples from a face cache, and the people who are held out of them."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from facevouch.data.recognition.crops import FaceCache
from facevouch.data.recognition.occlusion import OcclusionProbabilities, sample_occlusion
from facevouch.errors import DataError
from facevouch.faces.topology import MIRROR
from facevouch.recognition.crops import CROP_SIZE
from facevouch.recognition.quality import DEFECTS


def split_people(cache: FaceCache, held_out: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training faces of `cache`, and of its calibration faces.

    A person's split decides where the data gives one. Of the other people, `held_out` are for calibration.
    Their names alone select them, so a run that continues another holds the same people out.
    """
    people = np.unique(cache.identities)
    unassigned = people[cache.splits[people] == ""]
    if 0 < len(unassigned) < held_out + 2:
        raise DataError(
            f"Faces of {len(unassigned)} people were found: too few to hold {held_out} out and still train.",
            "Add people, or lower held_out with --set held_out=N.",
        )
    order = sorted(
        unassigned, key=lambda person: hashlib.sha256(ascii(cache.names[person]).encode()).digest()
    )
    splits = cache.splits[cache.identities]
    is_dev = np.isin(cache.identities, order[:held_out]) | (splits == "dev")
    is_train = ~is_dev & (splits != "test")
    if not is_dev.any() or not is_train.any():
        raise DataError("The data needs people in both the train and the dev split.")
    return np.flatnonzero(is_train), np.flatnonzero(is_dev)


class FaceSampler:
    """Samples of a face with random occlusions, mirrored half of the time.

    Args:
        cache: The faces.
        indices: (N,), the faces of `cache` to sample.
        probabilities: Of each occlusion and degradation.
        balance: At 0 an epoch has each photo once. At 1 it has each person equally often.
        seed: Of the order and of all random choices.
        person_weights: (people in the cache,), a further factor on how often each person is sampled.
    """

    def __init__(
        self,
        cache: FaceCache,
        indices: np.ndarray,
        probabilities: OcclusionProbabilities,
        balance: float,
        seed: int,
        person_weights: np.ndarray | None = None,
    ) -> None:
        self._cache, self._probabilities, self._seed = cache, probabilities, seed
        self._bare_indices = indices[~cache.masked[indices]]
        # A face in a real mask is learned from a bare photo of the same person.
        self._indices = indices[np.isin(cache.identities[indices], cache.identities[self._bare_indices])]
        people = cache.identities[self._indices]
        _, self._classes, photo_counts = np.unique(people, return_inverse=True, return_counts=True)
        self._sources = np.unique(cache.sources, return_inverse=True)[1][people]
        self._weights = photo_counts[self._classes] ** -float(balance)
        if person_weights is not None:
            self._weights *= person_weights[people]
        self.person_count = len(photo_counts)

    def __len__(self) -> int:
        return len(self._indices)

    def draw(self, n: int) -> dict[str, Any]:
        """Return sample `n`.

        The bare `crop` (112, 112, 3) has `landmarks` (68, 2), an `identity` and a `source`. The `overlay`
        (112, 112, 4) goes over it. If the sample is `altered`, `image` is the finished image, and
        `defect` indexes its quality defect.
        """
        epoch, position = divmod(n, len(self))
        row = _get_epoch_order(self, epoch)[position]
        rng = np.random.default_rng([self._seed, epoch, position, 1])
        index, is_mirrored = self._indices[row], rng.random() < 0.5
        crop, landmarks = self._read_face(index, is_mirrored)
        if self._cache.masked[index]:
            # The synthetic mask only approximates the region that the real one covers.
            occlusion = sample_occlusion(crop, landmarks, OcclusionProbabilities(mask_probability=1), rng)
            occlusion = occlusion._replace(image=crop)
            is_mated = self._cache.identities[self._bare_indices] == self._cache.identities[index]
            crop, landmarks = self._read_face(rng.choice(self._bare_indices[is_mated]), is_mirrored)
        else:
            occlusion = sample_occlusion(crop, landmarks, self._probabilities, rng)
        return {
            "crop": crop,
            "landmarks": landmarks,
            "identity": self._classes[row],
            "source": self._sources[row],
            "overlay": occlusion.overlay,
            "masked": occlusion.masked,
            "altered": occlusion.image is not None,
            "image": crop if occlusion.image is None else occlusion.image,
            "defect": DEFECTS.index(occlusion.defect),
        }

    def compute_order(self, epoch: int) -> np.ndarray:
        """Return the rows (N,) of `epoch`. Systematic sampling gives each row its exact share."""
        rng = np.random.default_rng([self._seed, epoch])
        ends = np.cumsum(self._weights) * len(self) / self._weights.sum()
        return rng.permutation(np.searchsorted(ends[:-1], np.arange(len(self)) + rng.random()))

    def _read_face(self, index: int, is_mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
        crop, landmarks = self._cache.read_face(index)
        if is_mirrored:
            crop, landmarks = crop[:, ::-1].copy(), landmarks[MIRROR]
            landmarks[:, 0] = CROP_SIZE - 1 - landmarks[:, 0]
        return crop, landmarks


_get_epoch_order = lru_cache(maxsize=2)(FaceSampler.compute_order)
