"""A deterministic, unbounded sequence of training clips, sampled from the crop cache."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from facevouch.card import ClipSpec
from facevouch.data.liveness.attack_synthesis.recapture import BACKGROUND_PROBABILITY, MEDIA, recapture_clip
from facevouch.data.liveness.augment import Augmentation, add_mask_to_clip, augment_clip
from facevouch.data.liveness.crops import CACHE_MARGIN, CachedSample
from facevouch.data.liveness.manifest import Sample
from facevouch.data.scenes.scene import Rng
from facevouch.errors import DataError
from facevouch.faces.face import Image
from facevouch.faces.roi import resize_image
from facevouch.liveness.clips import Clip, make_clip
from facevouch.media.sampling import sample_training_frames

_MEDIUM_PROBABILITIES = (0.7, 0.15, 0.15)  # mostly prints, which are rare in real data
# Inputs in deployment are uncropped camera frames. Face crops and studio photos only add diversity.
_MAX_WEIGHTED_SUBJECTS = 10  # a source with more people still has few cameras and rooms
_FRAMING_WEIGHTS = {"tight": 0.5, "photo": 0.15}


def compute_sampling_weights(samples: Sequence[Sample], framing_weights: dict[str, float]) -> np.ndarray:
    """Return the unnormalised sampling weights (N,) of `samples`, scaled by `framing_weights`.

    Clips of one source and label are correlated, so their total weight is the square root of their count.
    """
    counts = Counter((sample.source, sample.live) for sample in samples)
    weights = np.array([counts[sample.source, sample.live] ** -0.5 for sample in samples])
    return weights * [framing_weights.get(sample.columns.get("framing", ""), 1) for sample in samples]


def compute_subject_weights(samples: Sequence[Sample]) -> np.ndarray:
    """Return the square root (N,) of the number of subjects in the source of each of `samples`."""
    counts = Counter(source for source, _ in {(sample.source, sample.subject) for sample in samples})
    return np.sqrt([min(counts[sample.source], _MAX_WEIGHTED_SUBJECTS) for sample in samples])


def sample_index(weights: np.ndarray, preferences: Sequence[np.ndarray], rng: Rng) -> int:
    """Sample from `rng` an index in proportion to `weights` (N,).

    Each boolean mask (N,) in `preferences` restricts the candidates in turn, unless it would leave none.
    """
    for is_preferred in preferences:
        if (weights * is_preferred).any():
            weights = weights * is_preferred
    return int(rng.choice(len(weights), p=weights / weights.sum()))


class ClipSampler:
    """Samples training clips in rounds that contain each class twice.

    Args:
        cached: The samples to take frames from.
        spec: The clips' length, size and crop margin.
        augmentation: The probability of each transform.
        seed: A clip depends only on this and its index.
    """

    def __init__(
        self, cached: Sequence[CachedSample], spec: ClipSpec, augmentation: Augmentation, seed: int
    ) -> None:
        self.cached, self.spec, self.augmentation, self.seed = cached, spec, augmentation, seed
        samples = [crop.sample for crop in cached]
        self._frame_counts = np.array([len(crop.timestamps) for crop in cached])
        self._labels = np.array([-1 if sample.live is None else sample.live for sample in samples])
        self._classes = np.unique(self._labels[self._frame_counts > 0])
        if not len(self._classes):
            raise DataError("No face was found in any training sample.")
        self._synthetic_fraction = augmentation.recapture if 1 in self._classes else 0
        if self._synthetic_fraction and 0 not in self._classes:  # there are no real attacks
            self._classes, self._synthetic_fraction = np.array([0, 1]), 1
        self._weights = compute_sampling_weights(samples, _FRAMING_WEIGHTS) * (self._frame_counts > 0)
        self._is_uncropped = np.array([sample.columns.get("framing") != "tight" for sample in samples])

    def sample_clip(self, index: int, frames: int | None = None) -> dict[str, np.ndarray]:
        """Return clip number `index`, with `frames` frames (by default `spec.frames`).

        Returns:
            `frames` (T, S, S, 3), `landmarks` (T, 68, 3), `label` (1 live, 0 attack, -1 unlabelled), and
            `sample`, the index in `cached` of the clip's source.
        """
        rng = np.random.default_rng([self.seed, index])
        label, frame_count = self._get_label(index), frames or self.spec.frames
        is_synthetic = label == 0 and self._synthetic_fraction > 0 and rng.random() < self._synthetic_fraction
        has_background = is_synthetic and rng.random() < BACKGROUND_PROBABILITY
        # A photo repeated to fill a clip would make the absence of motion predict its label.
        preferences = [self._frame_counts > 1] if frame_count > 1 else []
        if has_background:  # the medium's edges need a wide field of view
            preferences.append(self._is_uncropped)
        weights = self._weights * (self._labels == (1 if is_synthetic else label))
        source_index = sample_index(weights, preferences, rng)
        clip = self._sample_crop(self.cached[source_index], frame_count, has_background, rng)
        if is_synthetic:
            background = self._sample_background(self.cached[source_index], rng) if has_background else None
            medium = MEDIA[rng.choice(len(MEDIA), p=_MEDIUM_PROBABILITIES)]
            clip = recapture_clip(clip, medium, background, rng)
        clip = augment_clip(clip, self.augmentation, rng)
        metadata = {"label": np.array(label, dtype=np.int64), "sample": np.array(source_index)}
        return {"frames": clip.frames, "landmarks": clip.landmarks, **metadata}

    @property
    def round_size(self) -> int:
        """The number of consecutive clips in which each class occurs twice."""
        return 2 * len(self._classes)

    def _get_label(self, index: int) -> int:
        """Each round is shuffled, so that a batch of two can hold two live clips, as Eq. 8 needs."""
        round_index, offset = divmod(index, self.round_size)
        labels = np.random.default_rng([self.seed, round_index, 1]).permutation(self._classes.repeat(2))
        return int(labels[offset])

    def _sample_crop(self, cached: CachedSample, frame_count: int, keep_wide: bool, rng: Rng) -> Clip:
        timestamps = cached.timestamps - cached.timestamps[0]
        positions = sample_training_frames(timestamps, self.spec, rng, frame_count)
        if rng.random() < self.augmentation.uneven_timing:
            positions = np.sort(rng.choice(positions, frame_count))[:: rng.choice([1, -1])]
        margin = self.spec.margin
        if not keep_wide and rng.random() < self.augmentation.tight_crop:
            margin = rng.uniform(min(1, margin), min(1.6, margin))
        elif rng.random() < self.augmentation.reframe:
            margin *= CACHE_MARGIN ** rng.uniform(-1.5, 1)
        clip = make_clip(cached.load_track(positions), margin, self.spec.size)
        return add_mask_to_clip(clip, rng) if rng.random() < self.augmentation.medical_mask else clip

    def _sample_background(self, cached: CachedSample, rng: Rng) -> Image:
        """Crop a corner of the first frame of `cached`, and apply a random gain to each channel."""
        (image,) = cached.load_track([0]).images
        side = max(1, int(min(image.shape[:2]) * rng.uniform(0.25, 1)))
        top, left = (rng.choice([0, length - side]) for length in image.shape[:2])
        corner = resize_image(image[top : top + side, left : left + side], self.spec.size, self.spec.size)
        gain = np.exp(rng.normal(-0.15, 0.3) + rng.normal(0, 0.08, 3))
        return (corner * gain).clip(0, 255).astype(np.uint8)
