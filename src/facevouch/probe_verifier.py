"""From a probe whose liveness is measured to a verdict on its identity."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from facevouch.decision import (
    Check,
    Identification,
    LivenessMeasurements,
    MatchMeasurements,
    Policy,
    Rule,
    TemplateUpgrade,
    Verification,
    VerificationMeasurements,
    decide,
)
from facevouch.errors import StorageError
from facevouch.faces.probe import Probe
from facevouch.faces.track import FaceTrack
from facevouch.pipeline.measurement import Pipeline
from facevouch.pipeline.model_set import ModelSet
from facevouch.reasons import Reason
from facevouch.recognition import enrolment
from facevouch.recognition.best_frame import create_best_frame, defer_template, find_best_frame_index
from facevouch.recognition.embedder import Embeddings
from facevouch.recognition.identity_consistency import select_frontal_template
from facevouch.recognition.matcher import select_matcher
from facevouch.recognition.template import Template

if TYPE_CHECKING:
    from facevouch.storage.people import Candidate, People

GalleryThresholds = Mapping[str, tuple[float, ...]]  # 1:1 thresholds by model, then by masked faces

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ProbeVerifier:
    """Matches probes with whichever of the recognisers in `models` can score their reference.

    Each method takes a `probe` and its `liveness` measurements, and decides under `policy`.
    """

    models: ModelSet
    policy: Policy
    gallery_thresholds: GalleryThresholds

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.models)

    def verify(
        self, probe: Probe, liveness: LivenessMeasurements, reference: Template | None
    ) -> Verification:
        """Verify `probe` against `reference`, which is None if it had no usable face."""
        if reference is None:
            match = self.pipeline.measure_match(None, None, (Reason.BAD_REFERENCE,))
            return self._decide_verification(probe, VerificationMeasurements(liveness=liveness, match=match))

        embedder = select_matcher(self.models.recognisers, reference)
        pipeline = Pipeline(self.models.with_embedder(embedder))
        gallery_thresholds = self.gallery_thresholds.get(embedder.model, (-inf,) * 3)

        def select_reference(embeddings: Embeddings) -> tuple[Template, MatchMeasurements]:
            template = embedder.average_embeddings(embeddings)
            match = pipeline.measure_match(template, reference)
            threshold = max(match.threshold, gallery_thresholds[template.masked + reference.masked])
            return reference, replace(match, threshold=threshold)

        measurements = pipeline.measure_identity(
            probe.track, liveness, select_reference, self.policy, reference
        )
        return self._decide_verification(probe, measurements, reference)

    def sign_in(
        self, probe: Probe, liveness: LivenessMeasurements, people: "People", name: str | None
    ) -> Verification:
        """As `identify`, or verify `name` among `people` if it is given. Stores any template upgrade."""
        if name is None:
            verdict: Verification = (identification := self.identify(probe, liveness, people))
            name = identification.person
        else:
            person = people.get(name)  # they may have been erased during the capture
            verdict = replace(self, gallery_thresholds=read_gallery_thresholds(people, self.models)).verify(
                probe, liveness, person.template if person else None
            )
        if name and verdict.upgrade:
            try:
                people.upgrade_template(name, verdict.upgrade)
            except StorageError as error:  # the verdict stands, and a later sign-in can upgrade
                log.warning("An outdated template was not replaced. %s", error)
        return verdict

    def identify(self, probe: Probe, liveness: LivenessMeasurements, people: "People") -> Identification:
        """Verify `probe` against the best candidate among `people`, with the model that found them."""
        pipeline, recognisers = self.pipeline, self.models.recognisers
        candidate: Candidate | None = None

        def search_people(embeddings: Embeddings) -> tuple[Template | None, MatchMeasurements]:
            nonlocal candidate
            template = self.models.embedder.average_embeddings(embeddings)
            if len(recognisers) > 1 and people.count_templates(*recognisers)["outdated"]:
                template = enrolment.add_equivalents(template, recognisers[1:], probe.track)
            candidate = people.find_best_candidate(
                self.models.embedder, template, self.policy.min_match_threshold
            )
            return select_candidate(embeddings)

        def select_candidate(embeddings: Embeddings) -> tuple[Template | None, MatchMeasurements]:
            embedder = pipeline.models.embedder
            template = embedder.average_embeddings(embeddings)
            if candidate is None or not embedder.can_score(reference := candidate.person.template):
                return None, pipeline.measure_match(template, None, (Reason.NO_MATCH,))
            return reference, replace(
                pipeline.measure_match(template, reference),
                score=candidate.neighbour.score,
                threshold=candidate.neighbour.threshold,
                person=candidate.person.name,
                has_close_runner_up=candidate.is_ambiguous,
            )

        measurements = pipeline.measure_identity(probe.track, liveness, search_people, self.policy)
        reference = candidate.person.template if candidate else None
        if reference and not self.models.embedder.can_score(reference):
            pipeline = Pipeline(self.models.with_embedder(select_matcher(recognisers, reference)))
            measurements = pipeline.measure_identity(probe.track, liveness, select_candidate, self.policy)
        result = self._decide_verification(probe, measurements, reference)
        return Identification(
            liveness=result.liveness,
            match=result.match,
            upgrade=result.upgrade,
            person=measurements.match.person,
        )

    def check_person(self, probe: Probe, liveness: LivenessMeasurements) -> Check:
        """Verify the frames of `probe` against the most frontal one of them."""

        def select_reference(embeddings: Embeddings) -> tuple[Template, MatchMeasurements]:
            reference = select_frontal_template(self.models.embedder, embeddings, probe.track.faces)
            return reference, replace(self.pipeline.measure_match(reference, reference), score=1.0)

        measurements = self.pipeline.measure_identity(probe.track, liveness, select_reference, self.policy)
        result = self._decide_verification(probe, measurements)
        return replace(
            result.liveness,
            failure_reasons=result.liveness.failure_reasons + result.match.failure_reasons,
            rules=tuple(applied for applied in result.rules if applied.rule != Rule.MATCH),
        )

    def _decide_verification(
        self, probe: Probe, measurements: VerificationMeasurements, reference: Template | None = None
    ) -> Verification:
        result = decide(measurements, self.policy)
        check, track, consistency = result.liveness, probe.track, measurements.consistency
        if consistency is None:
            return replace(result, liveness=attach_best_frame(check, track, self.models))
        if result.decision != "accept" or consistency.template is None:
            return replace(result, liveness=replace(check, best_frame=create_best_frame(track, None)))
        track = track.select_positions(np.flatnonzero(consistency.is_matched))
        template, (embedder, *previous) = consistency.template, self.models.recognisers
        if template.model != embedder.model:  # a previous recogniser matched the frames
            template = embedder.average_embeddings(embedder.embed(track.images, track.faces))
        if previous:  # for the duplicate check, if this template is enrolled
            best_frame = track.select_positions(np.array([find_best_frame_index(track)]))
            template = enrolment.add_equivalents(template, previous, best_frame)
        result = replace(result, liveness=replace(check, best_frame=create_best_frame(track, template)))
        if reference and reference.model not in embedder.tags and _can_upgrade(result, reference, template):
            return replace(result, upgrade=TemplateUpgrade(reference, template))
        return result


def read_gallery_thresholds(people: "People", models: ModelSet) -> GalleryThresholds:
    """Return the 1:1 thresholds that hold among `people`, for each recogniser of `models`."""
    statistics = people.compute_statistics_by_model(models.recognisers)
    return {model: entry.pair_thresholds for model, entry in statistics.items()}


def attach_best_frame(check: Check, track: FaceTrack, models: ModelSet) -> Check:
    """Add to `check` the best frame of `track`. `models` embeds it only if the caller reads the template."""
    if not track.faces:
        return check
    template = defer_template(track, lambda: models.embedder) if check.passed else None
    return replace(check, best_frame=create_best_frame(track, template))


def _can_upgrade(accepted: Verification, reference: Template, template: Template) -> bool:
    """Return whether the `template` of an `accepted` probe may replace `reference`.

    A false match would become permanent, so it needs a challenge and the update threshold. A masked face
    carries less identity, so it does not replace an unmasked one.
    """
    min_score = enrolment.compute_update_threshold(accepted.match.threshold)
    has_margin = accepted.match.score is not None and accepted.match.score >= min_score
    adds_mask = (template.masked or accepted.match.masked) and not reference.masked
    return accepted.liveness.has_verified_rotation and has_margin and not adds_mask
