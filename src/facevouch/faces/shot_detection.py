"""Shot boundary detection. Cuts and dissolves between still images could be mistaken for facial motion."""

from itertools import pairwise

import cv2
import numpy as np

from facevouch.faces.face import Face, Image
from facevouch.faces.roi import resize_image
from facevouch.faces.track import FaceTrack
from facevouch.media.sampling import select_evenly_spaced_frames
from facevouch.media.source import Frame, Source

_SAMPLE_RATE, _MAX_FRAME_COUNT = 15, 450  # frames per second, and frames in total, that are compared
THUMBNAIL_SIDE, _PATCH_SIDE = 320, 48
_MARGIN = 2.2  # in face sizes, to include the hair and the background
_MAX_SHIFT_PIXELS = 6  # between two patches
_MIN_CONTRAST = 3  # standard deviation in grey levels

# Dissimilarity ranges from 0, for identical images, to about 1, for unrelated ones.
CUT_THRESHOLD, _SAME_SCENE_THRESHOLD = 0.6, 0.4
_ABRUPT_CUT_THRESHOLD, _ABRUPT_CUT_RATIO = 0.12, 8
_NEIGHBOURHOOD_SECONDS = 0.35
_DISSOLVE_THRESHOLD, _MAX_DISSOLVE_RESIDUAL = 0.15, 0.02
_REPEAT_THRESHOLD, _MAX_REPEAT_SECONDS = 0.004, 0.4
_DISSOLVE_SECONDS = (0.1, 0.3, 0.8)


class ThumbnailBuffer:
    """Grey thumbnails of a video's frames, with their timestamps."""

    def __init__(self) -> None:
        self.timestamps: list[float] = []
        self.images: list[np.ndarray] = []

    def add(self, timestamp: float, frame: Frame) -> None:
        """Append a thumbnail of `frame`, whose `timestamp` is in seconds."""
        self.timestamps.append(timestamp)
        self.images.append(frame.to_grey(THUMBNAIL_SIDE))

    def attach_to(self, source: Source, scored_indices: np.ndarray, max_seconds: float = np.inf) -> Source:
        """Return a source that fills this buffer while `source` is read.

        The buffer gets evenly spaced frames up to the timestamp `max_seconds`, and those at `scored_indices`.
        """
        frame_count = min(round(_SAMPLE_RATE * source.seconds[-1]) + 1, _MAX_FRAME_COUNT)
        evenly_spaced = select_evenly_spaced_frames(source.seconds, frame_count)
        indices = np.union1d(
            evenly_spaced[source.seconds[evenly_spaced] <= max_seconds], scored_indices
        ).tolist()
        return source.with_observer(indices, lambda index, frame: self.add(source.seconds[index], frame))

    def is_edited(self, track: FaceTrack) -> bool:
        """Return whether a cut or a dissolve occurs between the first and last frames of `track`."""
        size = float(np.median([face.size for face in track.faces]))
        centre = np.median([face.centre for face in track.faces], axis=0)  # one fixed region for all frames
        width = track.images[0].shape[1]
        patches = np.stack(
            [_crop_patch(image, centre, size, image.shape[1] / width) for image in self.images]
        )
        timestamps = np.array(self.timestamps)
        is_in_track = (timestamps >= track.timestamps[0]) & (timestamps <= track.timestamps[-1])
        is_relevant = is_in_track & (patches.std(axis=(1, 2)) > _MIN_CONTRAST)
        patches, timestamps = patches[is_relevant], timestamps[is_relevant]
        if len(patches) < 2:
            return False
        filtered_patches = list(map(_apply_high_pass, patches))
        dissimilarities = np.array(
            list(map(_compute_dissimilarity, filtered_patches[:-1], filtered_patches[1:]))
        )
        is_new = ~_find_repeated_frames(dissimilarities, timestamps)
        patches, timestamps, dissimilarities = (
            patches[is_new],
            timestamps[is_new],
            dissimilarities[is_new[1:]],
        )
        return len(patches) > 1 and (
            _has_cut(dissimilarities, timestamps) or _has_dissolve(patches, timestamps)
        )


def is_single_shot(track: FaceTrack) -> bool:
    """Return whether consecutive frames of `track`, at any interval, are similar around the face."""
    pairs = pairwise(zip(track.images, track.faces, strict=True))
    return all(compute_scene_change(*pair) <= _SAME_SCENE_THRESHOLD for pair in pairs)


def compute_scene_change(first: tuple[Image, Face], second: tuple[Image, Face]) -> float:
    """Return the dissimilarity around the face in `first` and `second`, each an (image, face) pair.

    It is 0 for identical images and about 1 for unrelated ones.
    """
    patches = (_crop_patch(image, face.centre, face.size) for image, face in (first, second))
    grey_patches = (cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY) for patch in patches)
    return _compute_dissimilarity(*map(_apply_high_pass, grey_patches))


def _crop_patch(frame: np.ndarray, centre: np.ndarray, size: float, scale: float = 1) -> np.ndarray:
    """Crop a float32 patch (S, S) or (S, S, 3). `scale` maps `centre` and `size` to `frame` pixels."""
    height, width = frame.shape[:2]
    side = min(max(round(_MARGIN * scale * size), 1), height, width)
    left, top = (
        min(max(round(scale * middle - side / 2), 0), length - side)
        for middle, length in zip(centre.tolist(), (width, height), strict=True)
    )
    square = frame[top : top + side, left : left + side]
    if side > 2 * _PATCH_SIDE:  # area averaging is fast only for an integer factor
        square = np.asarray(cv2.resize(square, (2 * _PATCH_SIDE, 2 * _PATCH_SIDE)))
    return resize_image(square, _PATCH_SIDE, _PATCH_SIDE).astype(np.float32)


def _find_repeated_frames(dissimilarities: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """Return which frames (N,) a slow camera repeated, given the `dissimilarities` (N - 1,) between them.

    Beside a repeated frame, any motion would be an abrupt cut. A longer run is a still image, and is kept.
    """
    is_repeat = np.concatenate([[False], dissimilarities < _REPEAT_THRESHOLD])
    run_starts = timestamps[~is_repeat]
    run_durations = np.diff(run_starts, append=timestamps[-1])
    return is_repeat & (run_durations <= _MAX_REPEAT_SECONDS)[np.cumsum(~is_repeat) - 1]


def _has_cut(dissimilarities: np.ndarray, timestamps: np.ndarray) -> bool:
    """Detect a dissimilarity that is high in absolute terms, or far above that of neighbouring frames."""
    for index in np.flatnonzero(dissimilarities > _ABRUPT_CUT_THRESHOLD):
        is_near = np.abs(timestamps[1:] - timestamps[index + 1]) <= _NEIGHBOURHOOD_SECONDS
        is_near |= np.abs(np.arange(len(dissimilarities)) - index) <= 3
        # One inserted frame causes two cuts, so the baseline excludes the two largest values.
        baseline = np.sort(dissimilarities[is_near])[:-2].max(initial=0)
        if dissimilarities[index] > min(CUT_THRESHOLD, _ABRUPT_CUT_RATIO * baseline):
            return True
    return False


def _has_dissolve(patches: np.ndarray, timestamps: np.ndarray) -> bool:
    """Detect a frame that is a linear blend of two dissimilar ones, which real motion never produces."""
    frame_interval = max(float(np.median(np.diff(timestamps))), 1e-3)
    for frame_gap in {max(1, round(duration / frame_interval)) for duration in _DISSOLVE_SECONDS}:
        for index in range(frame_gap, len(patches) - frame_gap, max(1, frame_gap // 2)):
            before, middle, after = patches[[index - frame_gap, index, index + frame_gap]]
            partial_difference, total_difference = (middle - before).ravel(), (after - before).ravel()
            squared_norm = total_difference @ total_difference + 1e-6
            blend_weight = partial_difference @ total_difference / squared_norm
            residual = np.square(partial_difference - blend_weight * total_difference).sum() / squared_norm
            if 0.25 < blend_weight < 0.75 and residual < _MAX_DISSOLVE_RESIDUAL:
                dissimilarity = _compute_dissimilarity(_apply_high_pass(before), _apply_high_pass(after))
                if dissimilarity > _DISSOLVE_THRESHOLD:
                    return True
    return False


def _apply_high_pass(patch: np.ndarray) -> np.ndarray:
    return patch - cv2.GaussianBlur(patch, (0, 0), 5)


def _compute_dissimilarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 minus the best normalised correlation over shifts, which is invariant to exposure."""
    template = second[_MAX_SHIFT_PIXELS:-_MAX_SHIFT_PIXELS, _MAX_SHIFT_PIXELS:-_MAX_SHIFT_PIXELS]
    correlations = cv2.matchTemplate(first, template, cv2.TM_CCOEFF_NORMED)
    return 1 - float(correlations.max())
