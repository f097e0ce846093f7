"""Running the models on a probe. A policy is consulted only to skip work that cannot change the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from facevouch.concurrency import open_thread_pool
from facevouch.decision import (
    Check,
    ConsistencyMeasurements,
    LivenessMeasurements,
    MatchMeasurements,
    Policy,
    VerificationMeasurements,
    decide,
    decide_match,
    is_video,
)
from facevouch.faces.probe import Probe
from facevouch.faces.quality import is_close_up
from facevouch.faces.track import FaceTrack
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.liveness.clips import select_clip_tracks
from facevouch.pipeline.model_set import ModelSet
from facevouch.reasons import Reason
from facevouch.recognition.embedder import Embeddings
from facevouch.recognition.identity_consistency import check_identity_consistency, get_quality_defect
from facevouch.recognition.template import Template

# Maps the embeddings of a probe's frames to the reference that they must match, and their match with it.
ReferenceSelector = Callable[[Embeddings], tuple[Template | None, MatchMeasurements]]


@dataclass(frozen=True, slots=True)
class Pipeline:
    """Turns probes into measurements. It is thread-safe."""

    models: ModelSet

    def measure_liveness(self, probe: Probe, early_exit: Policy | None = None) -> LivenessMeasurements:
        """Run the liveness models.

        Args:
            probe: A probe that was taken with the liveness card's `input`.
            early_exit: Skip the measurements that this policy does not need. With None, the result can be
                decided under any thresholds.
        """
        models, track = self.models, probe.track
        clip_tracks = select_clip_tracks(track, probe.clip_indices, models.liveness_card.input)
        motion_track = track.select_frames(probe.motion_indices)
        measurements = LivenessMeasurements(
            input=probe.name,
            is_photo=len(probe.timestamps) == 1,
            is_video=is_video(probe.timestamps if track.reasons else motion_track.timestamps),
            is_edited=probe.is_edited,
            has_verified_rotation=probe.has_verified_rotation,
        )
        if track.reasons or not clip_tracks:
            return replace(measurements, failure_reasons=track.reasons or (Reason.FACE_LOST,))

        def is_conclusive(first_frame: AppearanceOutput) -> bool:
            if early_exit is None:
                return False
            return early_exit.is_conclusive(first_frame, is_close_up(track.images, track.faces))

        with open_thread_pool() as pool:
            first_clip = clip_tracks[0]
            non_face = pool.submit(
                models.shipped_embedder.get_non_face_reason, first_clip.images, first_clip.faces
            )
            quality = pool.submit(track.assess_quality)
            motion = None
            if measurements.is_video and not probe.has_verified_rotation:
                motion = pool.submit(
                    lambda: models.motion_scorer.measure(motion_track, early_exit=early_exit is not None)
                )
            first_frame, appearance = models.appearance_scorer.measure(clip_tracks, is_conclusive)
            if reason := non_face.result():
                return replace(measurements, failure_reasons=(reason,))
            return replace(
                measurements,
                first_frame=first_frame,
                appearance=appearance,
                quality=quality.result(),
                motion=motion.result() if motion else None,
            )

    def measure_identity(
        self,
        track: FaceTrack,
        liveness: LivenessMeasurements,
        select_reference: ReferenceSelector,
        early_exit: Policy,
        reference: Template | None = None,
    ) -> VerificationMeasurements:
        """Run the recognition model.

        Args:
            track: The face track from which `liveness` was measured.
            liveness: The result of `measure_liveness`.
            select_reference: Called with the frames' embeddings, if their quality is sufficient.
            early_exit: The policy under which the result will be decided.
            reference: The reference if it is known in advance, to describe a match that is not scored.
        """
        check = decide(liveness, replace(early_exit, requires_video=True))
        if check.score is None:
            return VerificationMeasurements(liveness=liveness, match=self.measure_match(None, reference))
        embeddings = self.models.embedder.embed(
            track.images, track.faces, alternate_mirroring=not liveness.has_verified_rotation
        )
        if defect := get_quality_defect(embeddings):
            match = self.measure_match(None, reference, (defect,))
            return VerificationMeasurements(liveness=liveness, match=match)
        reference, match = select_reference(embeddings)
        consistency = None
        if reference is not None and decide_match(match, early_exit.min_match_threshold).passed:
            consistency = self._measure_consistency(track, embeddings, reference, check)
        return VerificationMeasurements(liveness=liveness, match=match, consistency=consistency)

    def measure_match(
        self, first: Template | None, second: Template | None, failure_reasons: tuple[Reason, ...] = ()
    ) -> MatchMeasurements:
        """Score `first` against `second`. If either is None there is no score, for `failure_reasons`."""
        embedder = self.models.embedder
        is_masked = [bool(template and template.masked) for template in (first, second)]
        return MatchMeasurements(
            score=embedder.score(first, second) if first and second else None,
            threshold=embedder.get_threshold(sum(is_masked)),
            model=embedder.card.name,
            masked=any(is_masked),
            failure_reasons=failure_reasons,
        )

    def _measure_consistency(
        self, track: FaceTrack, embeddings: Embeddings, reference: Template, check: Check
    ) -> ConsistencyMeasurements:
        embedder = self.models.embedder
        is_matched, reason = check_identity_consistency(embedder, embeddings, track.faces, reference)
        matched_track = track.select_positions(np.flatnonzero(is_matched))
        consistency = ConsistencyMeasurements(
            is_matched=tuple(is_matched.tolist()),
            matched_timestamps=matched_track.timestamps,
            failure_reason=reason,
        )
        if reason:
            return consistency
        motion = None
        if consistency.is_partial and consistency.covers(check):
            # Repeat matched frames, so that the clip keeps its length.
            indices = np.linspace(0, len(matched_track.faces) - 1, len(track.faces)).round().astype(int)
            motion = self.models.motion_scorer.measure(
                matched_track.select_positions(indices), early_exit=True
            )
        template = embedder.average_vectors(embeddings.vectors[is_matched], embeddings.masked[is_matched])
        return replace(consistency, template=template, motion=motion)
