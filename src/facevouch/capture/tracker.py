"""Frame-by-frame tracking of one face, with periodic full-frame detection."""

from math import inf

from facevouch.capture.bystanders import sort_subject_first
from facevouch.capture.masked_landmarks import load_masked_face_tracker
from facevouch.faces.face import Face, Image
from facevouch.faces.finder import FaceFinder, is_near

_DETECTION_INTERVAL_SECONDS = 0.35  # a full-frame detection costs as much as tracking several frames
_ANCHOR_TOLERANCE = 0.07  # face sizes


class FaceTracker:
    """Tracks the central face through a stream with `finder`. Every `timestamp` is in seconds."""

    def __init__(self, finder: FaceFinder) -> None:
        self._finder = finder
        self._anchor: Face | None = None  # the position at which tracking starts
        self._other_faces: list[Face] = []
        self._detection_time = -inf
        self._needs_detection = False
        self.is_masked = False  # whether the landmarks come from the head for masked faces

    def track_all_faces(self, image: Image, timestamp: float) -> list[Face]:
        """Return the faces in `image` at `timestamp`, the subject's first.

        Between detections, only the first is updated.
        """
        face = self._anchor and self._track_face(image, self._anchor)
        if self._claim_detection(timestamp):
            faces = sort_subject_first(image, self.detect_faces(image, face))
            if faces and (self._needs_detection or not (face and is_near(faces[0], face))):
                face = self._anchor = self._refine_face(image, faces[0])
            elif not faces and self.is_masked:
                face = self._confirm_face(image, face)
            self._other_faces, self._needs_detection = faces[1:], False
        if not face:
            self._anchor, self.is_masked = None, False
            return []
        return [self._update_anchor(face), *self._other_faces]

    def track_subject(self, image: Image, timestamp: float) -> list[Face]:
        """Return the tracked face in `image` at `timestamp`, ignoring other faces; [] if it is lost."""
        if (anchor := self._anchor) is None:
            return []
        # The head for masked faces places landmarks better than a detection, so it is tried first.
        face = self._track_face(image, anchor) if self.is_masked else None
        if self._needs_detection:
            face = self._confirm_face(image, face)
        if not face and self._needs_detection and self._claim_detection(timestamp):
            faces = self.detect_faces(image, anchor)
            face = min(faces, key=lambda candidate: abs(candidate.centre - anchor.centre).max(), default=None)
            face = face and self._refine_face(image, face)
        elif not self.is_masked:
            face = self._track_face(image, anchor)
        self._needs_detection = False
        return [self._update_anchor(face)] if face else []

    def detect_faces(self, image: Image, nearby_face: Face | None = None) -> list[Face]:
        """Detect the faces in the whole of `image`, with `nearby_face` as a hint."""
        return self._finder.find_faces(
            image, nearby_face, search_rotated_tiles=False, search_small_tiles=False
        )

    def request_detection(self) -> None:
        """Redetect the face at the next opportunity: it is lost, or its landmarks may have drifted."""
        self._needs_detection = True

    def _track_face(self, image: Image, previous_face: Face) -> Face | None:
        tracker = load_masked_face_tracker() if self.is_masked else self._finder
        return tracker.track_face(image, previous_face)

    def _confirm_face(self, image: Image, face: Face | None) -> Face | None:
        """Return `face` if Face Mesh finds it too. The head alone can keep tracking a textured background."""
        return face if face and self._finder.track_face(image, face) else None

    def _refine_face(self, image: Image, detected_face: Face) -> Face:
        return (self.is_masked and self._track_face(image, detected_face)) or detected_face

    def _update_anchor(self, face: Face) -> Face:
        """Move the anchor only for a large shift: under a mask, a moving region makes landmarks jitter."""
        if not self._anchor or face.compute_shift(self._anchor) > _ANCHOR_TOLERANCE * face.size:
            self._anchor = face
        return face

    def _claim_detection(self, timestamp: float) -> bool:
        """Return whether a detection is due, and if so restart its interval."""
        if timestamp - self._detection_time < _DETECTION_INTERVAL_SECONDS:
            return False
        self._detection_time = timestamp
        return True
