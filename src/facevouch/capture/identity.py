"""Identity consistency: whether a later frame shows the subject who started the attempt."""

from facevouch.faces.track import FrameDetections
from facevouch.reasons import Reason
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.identity_consistency import check_identity_consistency, get_quality_defect


class SubjectReference:
    """The template that `embedder` computes for the face in an attempt's `first_frame`."""

    def __init__(self, embedder: Embedder, first_frame: FrameDetections) -> None:
        self._embedder = embedder
        embeddings = embedder.embed([first_frame.image], first_frame.faces[:1])
        self.quality_defect = get_quality_defect(embeddings)  # why this face cannot serve as a reference
        self._template = embedder.average_embeddings(embeddings)

    @property
    def is_masked(self) -> bool:
        return self._template.masked

    def is_matched(self, detections: FrameDetections) -> bool:
        """Return whether the first face in `detections` matches the subject."""
        return self._get_mismatch_reason(detections) is None

    def is_replaced(self, detections: FrameDetections) -> bool:
        """Return whether `detections` clearly shows another person. A poor or rotated face does not."""
        return self._get_mismatch_reason(detections) == Reason.FACE_CHANGED

    def _get_mismatch_reason(self, detections: FrameDetections) -> Reason | None:
        faces = detections.faces[:1]
        embeddings = self._embedder.embed([detections.image], faces)
        if defect := get_quality_defect(embeddings):
            return defect
        return check_identity_consistency(self._embedder, embeddings, faces, self._template).failure_reason
