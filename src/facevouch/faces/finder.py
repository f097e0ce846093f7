"""Multi-scale face search, from a close-up that overflows the frame to a portrait on a rotated ID scan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import compress, islice
from math import ceil, dist, pi, remainder
from typing import NamedTuple

import numpy as np

from facevouch.faces.detector import Detection, Detector
from facevouch.faces.face import Face, Image
from facevouch.faces.landmark_estimator import PRESENCE_THRESHOLD, LandmarkEstimator
from facevouch.faces.roi import RegionOfInterest

# A candidate's confidence is its detector score plus its weighted presence logit: Face Mesh scores many
# masked faces low, and BlazeFace many non-frontal or dim ones.
_PRESENCE_WEIGHT = 1 / 40
_UPRIGHT_CONFIDENCE = 1.2  # no face rotated by 90 or 180 degrees reaches this
_ACCEPT_CONFIDENCE = 0.68
_TRACKING_CONFIDENCE = 0.35  # sufficient at the position of a face in another frame
_FALLBACK_CONFIDENCE = 0.5  # sufficient in a single region; over many tiles it would accept clutter
# Thresholds on the quality score. An upside-down face with correctly located eyes can reach 0.65.
_UPRIGHT_QUALITY = 0.75
_SUFFICIENT_QUALITY = 0.55  # no redetection is attempted above this
_MIN_ROTATED_QUALITY, _ROTATION_MARGIN = 0.6, 0.08  # for another orientation to be selected
_NON_FACE_QUALITY = 0.35
_MAX_TILT = 0.35  # radians
_MAX_TILTED_QUALITY = 0.4  # for a low-confidence face that is tilted by more than _MAX_TILT
# Detection is reliable for faces down to this fraction of a region's side. Smaller ones are redetected.
_MIN_RELIABLE_FRACTION = 0.14
_REDETECTION_SCALE = 2.5  # the redetection region's side, in face sizes
_MAX_CENTRE_DISTANCE = 0.25  # face sizes
_MAX_CANDIDATES = 6
_TILE_FRACTIONS = (1 / 2, 1 / 4)  # of the image's longer side


# Returns a face's quality score for recognition, from 0 (not a face) to 1.
QualityFunction = Callable[[Image, Face], float]


class _Candidate(NamedTuple):
    face: Face
    confidence: float


class FaceFinder:
    """Locates faces and their landmarks. Thread-safe.

    With `estimate_quality`, it also finds faces rotated by 90 or 180 degrees, and discards false detections.
    The face models alone do neither: they take an upside-down masked face's forehead for a chin.
    """

    def __init__(self, estimate_quality: QualityFunction | None = None) -> None:
        self._estimate_quality = estimate_quality
        self._detector = Detector()
        self._landmark_estimator = LandmarkEstimator()

    def find_faces(
        self,
        image: Image,
        nearby_face: Face | None = None,
        *,
        search_rotated_tiles: bool = True,
        search_small_tiles: bool = True,
    ) -> list[Face]:
        """Return the faces in `image`, RGB uint8 (H, W, 3), largest first.

        Args:
            nearby_face: A face from another frame, whose position and orientation guide the search.
            search_rotated_tiles: Whether to search for small faces in every orientation, which is slow if
                there is none.
            search_small_tiles: Whether to search for the smallest faces at all.
        """
        tile_fractions = _TILE_FRACTIONS if search_small_tiles else _TILE_FRACTIONS[:1]
        plan = _plan_search(image, nearby_face, _get_orientation(nearby_face), tile_fractions)
        candidates = self._search_regions(image, plan, nearby_face)
        if self._estimate_quality:
            candidates = self._select_orientation(
                image, candidates, nearby_face, self._estimate_quality, search_rotated_tiles
            )
        return sorted((candidate.face for candidate in candidates), key=lambda face: -face.size)

    def track_face(self, image: Image, previous_face: Face) -> Face | None:
        """Return the face in `image` near `previous_face`, or None. The rest of `image` is not searched."""
        face, presence = self._landmark_estimator.track_landmarks(image, previous_face)
        if presence >= PRESENCE_THRESHOLD and is_near(face, previous_face):
            return face
        region = _build_region_around(previous_face, _get_orientation(previous_face))
        # Under a mask, the tracked mesh is more stable than a new one, but only the detector can confirm that
        # a face is present.
        for detection in self._detector(image, region):
            is_detected = _is_same_position(detection.box, face) and is_near(face, previous_face)
            if is_detected and detection.score + _PRESENCE_WEIGHT * presence >= _TRACKING_CONFIDENCE:
                return face
        candidates = self._search_regions(image, [[region]], previous_face)
        return next((face for face, _ in candidates if is_near(face, previous_face)), None)

    def fit_landmarks(self, image: Image, box: RegionOfInterest) -> Face:
        """Estimate the landmarks of the face that `box` is known to contain in `image`."""
        return self._landmark_estimator(image, box)[0]

    def _select_orientation(
        self,
        image: Image,
        candidates: list[_Candidate],
        nearby_face: Face | None,
        estimate_quality: QualityFunction,
        search_rotated_tiles: bool,
    ) -> list[_Candidate]:
        """Return the valid `candidates`, or better ones from another orientation or a redetection."""

        def filter_by_quality(unfiltered: list[_Candidate]) -> tuple[list[_Candidate], float]:
            qualities = [
                _score_candidate(image, candidate, nearby_face, estimate_quality) for candidate in unfiltered
            ]
            return list(compress(unfiltered, qualities)), max(qualities, default=0)

        hint_face = candidates[0].face if candidates else nearby_face
        candidates, best_quality = filter_by_quality(candidates)
        for quarter_turns in (2, 1, 3):
            if best_quality >= _UPRIGHT_QUALITY:
                break
            angle = _get_orientation(nearby_face) + quarter_turns * pi / 2
            should_search_tiles = search_rotated_tiles and best_quality < _NON_FACE_QUALITY
            tile_fractions = _TILE_FRACTIONS if should_search_tiles else ()
            plan = _plan_search(image, hint_face, angle, tile_fractions)
            rotated, quality = filter_by_quality(self._search_regions(image, plan, None))
            if quality >= max(_MIN_ROTATED_QUALITY, best_quality + _ROTATION_MARGIN):
                candidates, best_quality, hint_face = rotated, quality, rotated[0].face
        for region in _build_retry_regions(hint_face) if hint_face and len(candidates) < 2 else ():
            if best_quality >= _SUFFICIENT_QUALITY:
                break
            redetected, quality = filter_by_quality(self._search_regions(image, [[region]], None))
            if quality > best_quality:
                candidates, best_quality = redetected, quality
        return candidates

    def _search_regions(
        self, image: Image, plan: Iterable[list[RegionOfInterest]], nearby_face: Face | None
    ) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        fallbacks: list[_Candidate] = []
        for regions in plan:
            detections = [detection for region in regions for detection in self._detector(image, region)]
            detections.sort(key=lambda detection: -detection.score)
            uncovered = (
                detection
                for detection in detections
                if not _is_covered((detection.box.x, detection.box.y), candidates)
            )
            for detection in islice(uncovered, _MAX_CANDIDATES):
                face, confidence = candidate = self._build_candidate(image, detection, regions[0])
                threshold = _TRACKING_CONFIDENCE if is_near(face, nearby_face) else _FALLBACK_CONFIDENCE
                if confidence >= _ACCEPT_CONFIDENCE and not _is_covered(face.centre, candidates):
                    candidates.append(candidate)
                elif len(regions) == 1 and confidence >= threshold:
                    fallbacks.append(candidate)
            min_reliable_size = _MIN_RELIABLE_FRACTION * regions[0].side
            if any(candidate.face.size >= min_reliable_size for candidate in candidates):
                break
        return candidates or sorted(fallbacks, key=lambda fallback: fallback.confidence)[-1:]

    def _build_candidate(self, image: Image, detection: Detection, region: RegionOfInterest) -> _Candidate:
        """Estimate landmarks for `detection`, first redetecting it at a higher resolution if it is small."""
        box = detection.box
        if box.side < _MIN_RELIABLE_FRACTION * region.side:
            zoomed_region = replace(box, side=_REDETECTION_SCALE * box.side, angle=region.angle)
            for redetection in self._detector(image, zoomed_region):
                if dist((redetection.box.x, redetection.box.y), (box.x, box.y)) < box.side / 2:
                    detection = redetection
                    break
        face, presence = self._landmark_estimator(image, detection.box)
        return _Candidate(face, detection.score + _PRESENCE_WEIGHT * presence)


def _score_candidate(
    image: Image, candidate: _Candidate, nearby_face: Face | None, estimate_quality: QualityFunction
) -> float:
    face, confidence = candidate
    if confidence >= _UPRIGHT_CONFIDENCE or _is_tracked(face, nearby_face):
        return 1
    # Tilted landmarks may be a poor fit to a face rotated by 90 degrees, which the quality score misses.
    is_tilted = abs(remainder(face.roll, pi / 2)) > _MAX_TILT
    return min(estimate_quality(image, face), _MAX_TILTED_QUALITY if is_tilted else 1)


def _is_covered(point: Iterable[float], candidates: list[_Candidate]) -> bool:
    return any(_is_within_face(point, candidate.face) for candidate in candidates)


def _is_within_face(point: Iterable[float], face: Face) -> bool:
    return dist(point, face.centre) < 0.6 * face.size


def _is_same_position(box: RegionOfInterest, face: Face) -> bool:
    return dist((box.x, box.y), face.centre) < _MAX_CENTRE_DISTANCE * face.size


def is_near(face: Face, other: Face | None) -> bool:
    """Return whether `face` has about the position and size of `other`."""
    return (
        other is not None and _is_within_face(face.centre, other) and 2 / 3 < face.size / other.size < 3 / 2
    )


def _is_tracked(face: Face, nearby_face: Face | None) -> bool:
    return is_near(face, nearby_face) and _get_orientation(face) == _get_orientation(nearby_face)


def _get_orientation(face: Face | None) -> float:
    return face.quarter_turns * pi / 2 if face else 0


def _build_region_around(face: Face, angle: float) -> RegionOfInterest:
    x, y = face.centre.tolist()
    return RegionOfInterest(x, y, 3 * face.size, angle)


def _build_retry_regions(face: Face) -> list[RegionOfInterest]:
    """Vary the region's angle: under a mask, the landmarks are sensitive to the detection region."""
    return [_build_region_around(face, _get_orientation(face) + tilt) for tilt in (0, -_MAX_TILT, _MAX_TILT)]


def _plan_search(
    image: Image, nearby_face: Face | None, angle: float, tile_fractions: Iterable[float]
) -> Iterator[list[RegionOfInterest]]:
    """Yield batches of regions, cheapest first."""
    height, width = image.shape[:2]
    longer_side = max(height, width)
    yield [RegionOfInterest(width / 2, height / 2, longer_side, angle)]
    if nearby_face:
        yield [_build_region_around(nearby_face, angle)]
    for zoom in (1.25, 1.6):  # close-ups
        yield [RegionOfInterest(width / 2, height / 2, zoom * longer_side, angle)]
    for fraction in tile_fractions:
        yield _build_tiles(width, height, fraction * longer_side, angle)


def _build_tiles(width: int, height: int, side: float, angle: float) -> list[RegionOfInterest]:
    def compute_centres(length: int) -> np.ndarray:
        max_offset = max(length - side, 0) / 2
        return length / 2 + np.linspace(-max_offset, max_offset, ceil(2 * max_offset / (0.65 * side)) + 1)

    return [
        RegionOfInterest(x, y, side, angle) for y in compute_centres(height) for x in compute_centres(width)
    ]
