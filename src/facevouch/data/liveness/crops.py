"""A disk cache of each sample's face region, with a margin for augmentation."""

import logging
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from facevouch.card import ClipSpec
from facevouch.concurrency import map_parallel
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.probing import detect_sample_faces
from facevouch.errors import MediaError
from facevouch.faces.face import Face
from facevouch.faces.finder import FaceFinder
from facevouch.faces.quality import TrackQuality
from facevouch.faces.roi import resize_image
from facevouch.faces.track import FaceTrack, build_face_track
from facevouch.files import compute_fingerprint, stage_path
from facevouch.liveness.clips import Clip, compute_stabilised_boxes, make_clips
from facevouch.media.sampling import pick_frames
from facevouch.progress import track_progress
from facevouch.reasons import Reason

log = logging.getLogger(__name__)

CACHE_MARGIN = 1.25  # the cached region's side, as a multiple of the crop's side
_MAX_OVERSAMPLING = 1.5  # cached pixels per model input pixel, along one side
_JPEG_QUALITY = 95
_MAX_CACHED_FRAMES = 80


@dataclass(frozen=True)
class CachedSample:
    """A manifest row and the `.npz` file that holds its cached frames."""

    sample: Sample
    file: Path

    @property
    def duration(self) -> float:
        """The time from the first cached frame to the last, in seconds."""
        return float(np.ptp(self.timestamps)) if len(self.timestamps) else 0.0

    @cached_property
    def timestamps(self) -> np.ndarray:
        """The timestamps (T,) of the cached frames, in seconds; empty if no frame has a face."""
        with np.load(self.file) as arrays:
            return arrays["seconds"]

    @property
    def image_quality(self) -> TrackQuality:
        """The image quality of the frames that `check` would score."""
        with np.load(self.file) as arrays:
            return TrackQuality(tuple(map(Reason, arrays["doubts"])), *arrays["frozen_close_up"].tolist())

    def load_track(self, positions: Iterable[int]) -> FaceTrack:
        """Decode the frames at `positions`, which index the cached frames, not those of the video."""
        indices = list(positions)
        with np.load(self.file) as arrays:
            images = (cv2.imdecode(arrays[f"jpeg{index}"], cv2.IMREAD_COLOR_RGB) for index in indices)
            return FaceTrack(
                tuple(arrays["indices"][indices]),
                tuple(arrays["seconds"][indices]),
                tuple(map(np.asarray, images)),
                tuple(map(Face, arrays["landmarks"][indices])),
            )

    def load_clips(self, spec: ClipSpec) -> list[Clip]:
        """Return the clips of `spec` that `check` would score, or none after a failure to acquire."""
        with np.load(self.file) as arrays:
            scored_indices, indices, reasons = arrays["picks"], arrays["indices"], arrays["reasons"]
        if len(reasons):
            return []
        track = self.load_track(np.flatnonzero(np.isin(indices, scored_indices)))
        return make_clips(track, scored_indices, spec)


def cache_crops(samples: Sequence[Sample], cache_directory: Path, spec: ClipSpec) -> list[CachedSample]:
    """Cache the face regions that `spec` needs for each of `samples` that is not yet in `cache_directory`.

    A sample that cannot be decoded is logged and omitted from the result.
    """
    thread_local = threading.local()

    def cache_sample(sample: Sample) -> CachedSample | None:
        file = cache_directory / f"{compute_fingerprint(spec, *sample.inputs)}.npz"
        if not file.exists():
            if not hasattr(thread_local, "finder"):  # a finder processes one image at a time
                thread_local.finder = FaceFinder()
            try:
                arrays = _extract_arrays(sample, spec, thread_local.finder)
            except MediaError as error:
                log.warning("Skipped %s: %s", sample.path, error)
                return None
            with stage_path(file) as temporary:
                np.savez(temporary, allow_pickle=False, **arrays)
        return CachedSample(sample, file)

    results = track_progress(map_parallel(cache_sample, samples), "Finding faces", len(samples))
    return [result for result in results if result]


def _extract_arrays(sample: Sample, spec: ClipSpec, finder: FaceFinder) -> dict[str, np.ndarray]:
    with open_sample(sample) as source:
        scored_indices = pick_frames(source.seconds, spec)
        indices = np.union1d(scored_indices, _select_training_frames(source.seconds, spec))
        detections = detect_sample_faces(sample, source, indices, finder)
    scored_track = build_face_track([frame for frame in detections if frame.index in scored_indices])
    track = build_face_track(detections)
    quality_defects, *quality_flags = scored_track.assess_quality()
    arrays = {
        "picks": scored_indices,
        "reasons": np.array(scored_track.reasons, dtype=str),
        "doubts": np.array(quality_defects, dtype=str),
        "frozen_close_up": np.array(quality_flags),
        "indices": np.array(track.indices),
        "seconds": np.array(track.timestamps),
    }
    if track.faces:
        track = _crop_to_face_region(track, spec)
        arrays["landmarks"] = np.stack([face.landmarks for face in track.faces])
        for index, image in enumerate(track.images):
            _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            arrays[f"jpeg{index}"] = jpeg
    return arrays


def _select_training_frames(timestamps: np.ndarray, spec: ClipSpec) -> np.ndarray:
    """Select frame indices at half of `spec.step_seconds`, the shortest interval that training samples."""
    count = int(2 * timestamps[-1] / spec.step_seconds) + 1 if spec.step_seconds else 0
    count = min(max(count, 2 * spec.frames - 1), _MAX_CACHED_FRAMES)
    dense_spec = spec.model_copy(update={"frames": count, "step_seconds": None, "clips": 1})
    return pick_frames(timestamps, dense_spec)


def _crop_to_face_region(track: FaceTrack, spec: ClipSpec) -> FaceTrack:
    """Crop every frame to the union of the face boxes. One region for all frames adds no jitter."""
    boxes = compute_stabilised_boxes(track, spec.margin * CACHE_MARGIN)
    (left, top), (right, bottom) = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    crop_side = np.median(compute_stabilised_boxes(track, spec.margin)[:, 2])
    scale = min(1, _MAX_OVERSAMPLING * spec.size / crop_side)
    if "whole" in spec.more_views:  # oversampled too, since reframing crops narrower views from it
        (left, top), (bottom, right) = (0, 0), track.images[0].shape[:2]
        scale = min(1, max(scale, _MAX_OVERSAMPLING * spec.size / min(bottom, right)))
    crops = (image[top:bottom, left:right] for image in track.images)
    images = (
        resize_image(crop, *(max(1, round(scale * side)) for side in crop.shape[1::-1])) for crop in crops
    )
    matrix = scale * np.array([[1, 0, -left], [0, 1, -top]])
    return replace(track, images=tuple(images), faces=tuple(face.warp(matrix) for face in track.faces))
