"""Training samples for a model with one head per attack type: uncropped frames, real or synthetic."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from facevouch.card import ClipSpec
from facevouch.data.liveness.attack_synthesis.recapture import Medium
from facevouch.data.liveness.attack_synthesis.scene_synthesis import (
    augment_live_scene,
    synthesise_paper_mask_attack,
    synthesise_recapture_attack,
)
from facevouch.data.liveness.augment import Augmentation, augment_clip
from facevouch.data.liveness.clip_sampler import (
    compute_sampling_weights,
    compute_subject_weights,
    sample_index,
)
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample
from facevouch.data.scenes.cameras import simulate_unusual_camera
from facevouch.data.scenes.scene import Rng, Scene, reframe_scene
from facevouch.errors import DataError
from facevouch.faces.track import FaceTrack
from facevouch.liveness.clips import Clip, make_views

CLASS_CYCLE = ("live", "paper_mask", "live", "screen", "print", "live", "paper_mask", "live", "screen")
_FRAMING_WEIGHTS = {"tight": 0.7, "photo": 0.45}
_MAX_TARGET_YAW = 20  # degrees, of a face that is printed as a mask


def get_training_class(sample: Sample) -> str:
    """Return `live`, `paper_mask`, `print` or `screen` for `sample`. An unknown attack type is `screen`."""
    if sample.live:
        return "live"
    if any(keyword in sample.attack_type for keyword in ("paper", "cut", "mask")):
        return "paper_mask"
    return "print" if "print" in sample.attack_type else "screen"


class SceneSampler:
    """Samples single frames, whose classes follow a fixed cycle.

    Args:
        cached: The samples to take frames from.
        spec: The views to crop from each frame.
        augmentation: The probability of each transform.
        seed: A frame depends only on this and its index.
    """

    def __init__(
        self, cached: Sequence[CachedSample], spec: ClipSpec, augmentation: Augmentation, seed: int
    ) -> None:
        self._cached = [crop for crop in cached if len(crop.timestamps)]
        self._spec, self._augmentation, self._seed = spec, augmentation, seed
        samples = [crop.sample for crop in self._cached]
        self._weights = compute_sampling_weights(samples, _FRAMING_WEIGHTS) * compute_subject_weights(samples)
        self._classes = np.array([get_training_class(sample) for sample in samples])
        self._framings = np.array([sample.columns.get("framing", "") for sample in samples])
        if "live" not in self._classes:
            raise DataError("No face was found in any live training sample.")

    def sample_views(self, index: int) -> tuple[Clip, str, list[Sample]]:
        """Return the views of frame number `index`, its class, and every sample that contributes to it."""
        rng, class_name = np.random.default_rng([self._seed, index]), CLASS_CYCLE[index % len(CLASS_CYCLE)]
        sources: list[Sample] = []
        sample_scene = partial(self._sample_scene, rng, sources)
        backgrounds = partial(sample_scene, "live", self._framings != "tight", self._framings != "photo")
        real_fraction = (1 - self._augmentation.recapture) * min(1, (self._classes == class_name).sum() / 100)
        if class_name == "live":
            scene = augment_live_scene(sample_scene("live"), backgrounds, rng)
        elif rng.random() < real_fraction:
            scene = sample_scene(class_name)
        elif class_name == "paper_mask":
            wearer = sample_scene("live", self._framings != "tight")
            targets = partial(self._sample_target, rng, sources)
            scene = synthesise_paper_mask_attack(wearer, targets, backgrounds, rng)
        else:
            scene = sample_scene("live")
            medium: Medium = "print" if class_name == "print" else "screen_photo"
            is_uncropped = sources[0].columns.get("framing") != "tight"
            scene = synthesise_recapture_attack(scene, medium, backgrounds, rng, may_show_edges=is_uncropped)
        if class_name != "paper_mask" and rng.random() < self._augmentation.tight_crop:
            scene = reframe_scene(scene, rng, tight=True)
        elif rng.random() < self._augmentation.reframe:
            scene = reframe_scene(scene, rng, tight=False)
        if rng.random() < self._augmentation.unusual_camera:
            scene = simulate_unusual_camera(scene, rng)
        views = make_views(FaceTrack((0,), (0.0,), (scene.image,), (scene.face,)), self._spec)
        return augment_clip(views, self._augmentation, rng), class_name, sources

    def _sample_scene(
        self, rng: Rng, sources: list[Sample], class_name: str, *preferences: np.ndarray
    ) -> Scene:
        """Sample a frame of `class_name`, and append its sample to `sources`."""
        crop = self._cached[sample_index(self._weights * (self._classes == class_name), preferences, rng)]
        sources.append(crop.sample)
        track = crop.load_track([int(rng.integers(len(crop.timestamps)))])
        return Scene(track.images[0], track.faces[0])

    def _sample_target(self, rng: Rng, sources: list[Sample]) -> Scene:
        """Sample a face to print, with up to five attempts to find a near-frontal one."""
        for _ in range(5):
            scene = self._sample_scene(rng, sources, "live", self._framings != "tight")
            if abs(scene.face.yaw) < _MAX_TARGET_YAW:
                break
        return scene
