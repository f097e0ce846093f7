"""The public API."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import inf
from numbers import Integral, Real
from typing import TYPE_CHECKING, Self

import numpy as np

from facevouch.card import ClipSpec, LivenessCard
from facevouch.concurrency import open_thread_pool
from facevouch.decision import (
    Check,
    Comparison,
    Identification,
    LivenessMeasurements,
    Policy,
    Verification,
    decide,
    decide_match,
)
from facevouch.errors import FaceError, RecogniserError, SetupError, ThresholdError
from facevouch.faces.finder import FaceFinder
from facevouch.faces.probe import Probe, extract_probe
from facevouch.faces.track import FaceTrack, FrameDetections, build_face_track, detect_faces_in_frames
from facevouch.media.encoded import read_if_stream
from facevouch.media.sampling import pick_frames
from facevouch.media.source import Media, open_media
from facevouch.pipeline.measurement import Pipeline
from facevouch.pipeline.model_set import ModelDirectory, ModelSet
from facevouch.probe_verifier import (
    GalleryThresholds,
    ProbeVerifier,
    attach_best_frame,
    read_gallery_thresholds,
)
from facevouch.reasons import Reason
from facevouch.recognition import enrolment
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.enrolment import FoundFace
from facevouch.recognition.gallery import Match, RankedCandidate
from facevouch.recognition.matcher import select_matcher
from facevouch.recognition.template import Template, is_template

if TYPE_CHECKING:
    from facevouch.capture.capture import Capture
    from facevouch.storage.people import People

Timestamps = Sequence[float] | np.ndarray | None
_SINGLE_PHOTO_MESSAGE = "A face can be chosen only when one photo is enrolled."


class Verifier:
    """Checks liveness and identity in selfie videos and photos. It is thread-safe, and loads models lazily.

    Three parameters are common to the methods:

    - `media` is the path of a video, a photo or a directory of frames; a file's bytes, or the open file; an
      RGB array (H, W, 3) or a PIL image; or a sequence of images.
    - `seconds` holds the timestamp of each image in a sequence. The default is 30 images a second.
    - `deadline` is the `time.monotonic()` value at which decoding raises `LimitError`.

    Args:
        liveness: A liveness model's directory; the shipped model by default.
        recognition: A recognition model's directory; the shipped model by default.
        device: "cpu", or "cuda", which needs the `train` extra.
        liveness_threshold: A threshold between the liveness model's and 1.
        match_threshold: A threshold between the recognition model's and 1. It is also the minimum for masked
            pairs and for searches.
        previous_recognition: The directories of recognition models whose templates are still stored. By
            default those in FACEVOUCH_PREVIOUS_RECOGNITION. The shipped model is always available.
    """

    def __init__(
        self,
        liveness: ModelDirectory | None = None,
        recognition: ModelDirectory | None = None,
        device: str = "cpu",
        *,
        liveness_threshold: float | None = None,
        match_threshold: float | None = None,
        previous_recognition: ModelDirectory | Iterable[ModelDirectory] | None = None,
    ) -> None:
        self.device = device
        self.models = ModelSet(liveness, recognition, device, previous_recognition)
        self.pipeline = Pipeline(self.models)
        self._min_liveness_threshold = self._min_match_threshold = -inf
        self._gallery_thresholds: GalleryThresholds = {}
        self._raise_thresholds(liveness_threshold, match_threshold)

    @property
    def policy(self) -> Policy:
        """The thresholds in force. The first use reads the liveness and motion cards."""
        policy = Policy(
            liveness=self.liveness_card,
            motion=self.models.motion_card,
            min_match_threshold=self._min_match_threshold,
        )
        return policy.with_liveness_threshold(self.liveness_threshold)

    @property
    def liveness_threshold(self) -> float:
        return max(self.liveness_card.threshold, self._min_liveness_threshold)

    @property
    def match_threshold(self) -> float:
        """The threshold for one pair of unmasked faces."""
        return max(self.embedder.get_threshold(0), self._min_match_threshold)

    @property
    def liveness_card(self) -> LivenessCard:
        return self.models.liveness_card

    @property
    def finder(self) -> FaceFinder:
        return self.models.finder

    @property
    def embedder(self) -> Embedder:
        return self.models.embedder

    @property
    def recognisers(self) -> list[Embedder]:
        """`embedder`, and then the previous recognisers, which score the templates that it cannot."""
        return self.models.recognisers

    def load(self) -> None:
        """Load every model now, rather than during the first call."""
        self.models.load()

    def stricter(self, liveness_threshold: float | None = None, match_threshold: float | None = None) -> Self:
        """Return a copy with a higher `liveness_threshold` or `match_threshold`, which shares the models.

        Raises:
            ThresholdError: If a threshold is not a number between the current one and 1.
        """
        verifier = copy(self)
        verifier._raise_thresholds(liveness_threshold, match_threshold)
        return verifier

    def with_gallery_thresholds(self, people: "People") -> Self:
        """Return a copy whose `verify` and `capture` apply the 1:1 thresholds that hold among `people`."""
        verifier = copy(self)
        verifier._gallery_thresholds = read_gallery_thresholds(people, self.models)
        return verifier

    def check(
        self, media: Media, *, seconds: Timestamps = None, video: bool = False, deadline: float | None = None
    ) -> Check:
        """Check that `media` shows a live person. A photo or a short clip is scored on appearance alone.

        With `video`, the rules of `verify` apply: only one continuous recording of a moving face can pass.
        See `Verifier` for `seconds` and `deadline`.
        """
        probe, measurements = self.measure(media, seconds=seconds, deadline=deadline, detect_shots=video)
        check = decide(measurements, replace(self.policy, requires_video=video))
        return attach_best_frame(check, probe.track, self.models)

    def check_person(
        self, media: Media, *, seconds: Timestamps = None, deadline: float | None = None
    ) -> Check:
        """Check that the video `media` shows one live, recognisable person. A pass carries their template.

        See `Verifier` for `seconds` and `deadline`.
        """
        return self._probe_verifier.check_person(*self.measure(media, seconds=seconds, deadline=deadline))

    def verify(
        self,
        media: Media,
        reference: Media | Template,
        *,
        seconds: Timestamps = None,
        deadline: float | None = None,
    ) -> Verification:
        """Check that the video `media` shows the person of `reference`, a photo or a template, live.

        See `Verifier` for `seconds` and `deadline`.
        """
        template = self.extract_template(
            reference, deadline
        )  # first, so that one file is in memory at a time
        probe, measurements = self.measure(media, seconds=seconds, deadline=deadline)
        return self.verify_probe(probe, measurements, template)

    def identify(
        self, media: Media, people: "People", *, seconds: Timestamps = None, deadline: float | None = None
    ) -> Identification:
        """Find which of the `people` the video `media` shows, live. Only an `accept` names anyone.

        See `Verifier` for `seconds` and `deadline`.
        """
        self._load_people(people)
        probe, measurements = self.measure(media, seconds=seconds, deadline=deadline)
        return self._probe_verifier.identify(probe, measurements, people)

    def search(
        self, media: Media | Template, people: "People", *, deadline: float | None = None
    ) -> list[Match]:
        """Return the `people` who match the face in `media`, best first. Liveness is not checked.

        See `Verifier` for `deadline`.

        Raises:
            FaceError: If there is no usable face. An empty list means that the face is not enrolled.
        """
        matcher, template = self._prepare_search(media, deadline)
        if not (matches := people.find_matches(matcher, template, self._min_match_threshold)):
            self._load_people(people)
        return matches

    def find_candidates(
        self, media: Media | Template, people: "People", count: int = 5, *, deadline: float | None = None
    ) -> list[RankedCandidate]:
        """As `search`, but return the `count` nearest of `people` even if they do not match, for a reviewer.

        Any further matches follow them. See `search` for `media`, and `Verifier` for `deadline`.
        """
        if not isinstance(count, Integral) or count < 1:
            raise SetupError(f"`count` must be a positive integer; got {count!r}.")
        matcher, template = self._prepare_search(media, deadline)
        if not (candidates := people.find_candidates(matcher, template, count, self._min_match_threshold)):
            self._load_people(people)
        return candidates

    def compare(
        self, a: Media | Template, b: Media | Template, *, deadline: float | None = None
    ) -> Comparison:
        """Check that `a` and `b` show the same person. Neither is checked for liveness.

        See `Verifier` for `deadline`.
        """
        verifier, (first_source, second_source) = self._select_recogniser(*map(self._read_input, (a, b)))
        first, first_reasons = verifier._extract_template_or_reasons(first_source, deadline)
        second, second_reasons = verifier._extract_template_or_reasons(second_source, deadline)
        measurements = verifier.pipeline.measure_match(first, second, first_reasons + second_reasons)
        return replace(
            decide_match(measurements, self._min_match_threshold),
            input=(_get_path(a), _get_path(b)),
            input_reasons=(first_reasons, second_reasons),
        )

    def capture(
        self,
        reference: Media | Template | None = None,
        *,
        people: "People | None" = None,
        person: str | None = None,
        challenge: bool = True,
        bgr: bool = False,
        mirrored: bool = False,
        start_over: bool = True,
    ) -> "Capture":
        """Start a guided capture, which takes a camera's frames one at a time.

        Args:
            reference: The photo or template to verify against.
            people: The people to identify among. With neither, the capture does what `check_person` does.
            person: The name of the one of `people` to verify, instead of identifying.
            challenge: Whether the person is asked to turn their head in a random order.
            bgr: Whether arrays are in OpenCV's channel order.
            mirrored: Whether the camera delivers mirrored frames; they are flipped back.
            start_over: Whether an attempt that loses the face is discarded, instead of ending in a retry.

        Raises:
            FaceError: If `reference` has no usable face.
        """
        from facevouch.capture.capture import Capture  # most processes read only files

        if people is not None:
            if reference is not None:
                raise SetupError("A capture takes a reference or people, and not both.")
            if person is None:
                self._load_people(people)
            elif enrolled := people.get(person):
                self._read_input(enrolled.template)
            else:
                raise people.create_not_enrolled_error(person)
        elif person is not None:
            raise SetupError("A capture with `person` needs `people`.")
        template, reasons = (
            (None, ()) if reference is None else self._extract_template_or_reasons(reference, None)
        )
        if reasons:
            raise FaceError("The reference cannot be used.", reasons[0].advice, reasons)
        self.load()  # or a download would delay the first verdict

        def evaluate_probe(probe: Probe) -> Check | Verification:
            measurements = self.pipeline.measure_liveness(probe, self.policy)
            if template:
                return self.verify_probe(probe, measurements, template)
            if people is not None:
                return self._probe_verifier.sign_in(probe, measurements, people, person)
            return self._probe_verifier.check_person(probe, measurements)

        def has_motion(track: FaceTrack) -> bool:
            motion_scorer = self.pipeline.models.motion_scorer
            return motion_scorer.measure(track, early_exit=True).score >= motion_scorer.card.threshold

        return Capture(
            self.finder,
            self.embedder,
            evaluate_probe,
            has_motion,
            challenge=challenge,
            bgr=bgr,
            mirrored=mirrored,
            start_over=start_over,
        )

    def enroll(
        self,
        *photos: Media | Template,
        face: int | None = None,
        live: bool = False,
        seconds: Timestamps = None,
        deadline: float | None = None,
    ) -> Template:
        """Return one template from `photos`, which are photos, videos or templates of one person.

        Args:
            face: Selects a face in a single photo, by its index in the result of `faces`.
            live: Whether each input must be a video that passes `check_person`.
            seconds: The timestamps, if `live` is set and the input is a sequence of images.
            deadline: See `Verifier`.

        Raises:
            FaceError: If an input has no usable face, or the inputs show different people.
        """
        if not photos:
            raise FaceError("There is no photo to enroll.")
        if face is not None and (live or len(photos) > 1):
            raise FaceError(_SINGLE_PHOTO_MESSAGE)
        names = [_get_path(photo) or f"photo {number}" for number, photo in enumerate(photos, start=1)]
        verifier, sources = self._select_recogniser(*map(self._read_input, photos))
        previous = self.recognisers[1:] if verifier is self else []
        templates = []
        for source, name in zip(sources, names, strict=True):
            if live:
                templates.append(verifier._enroll_live(source, name, seconds, deadline))
            elif isinstance(source, Template):
                templates.append(source)
            else:
                templates.append(verifier._enroll_photo(source, name, face, deadline, previous))
        return enrolment.merge_templates(verifier.embedder, templates, names)

    def faces(self, picture: Media, *, deadline: float | None = None) -> list[FoundFace]:
        """Return the faces in `picture`, or in a video's first frame, largest first.

        See `Verifier` for `deadline`.
        """
        return enrolment.list_found_faces(
            self.embedder, self._detect_faces(picture, deadline, indices=[0])[0]
        )

    def probe(
        self,
        media: Media,
        spec: ClipSpec,
        deadline: float | None = None,
        *,
        seconds: Timestamps = None,
        detect_shots: bool = False,
    ) -> Probe:
        """Track the face in the frames of `media` that `spec` selects. `detect_shots` adds shot boundaries.

        See `Verifier` for `seconds` and `deadline`.
        """
        with open_media(media, deadline, seconds=seconds) as source, open_thread_pool() as pool:
            pool.submit(self.models.preload_liveness)  # an error is raised again when the model is used
            detect_faces = partial(detect_faces_in_frames, finder=self.finder)
            return extract_probe(_get_path(media), source, spec, detect_faces, detect_shots=detect_shots)

    def measure(
        self,
        media: Media,
        *,
        seconds: Timestamps = None,
        deadline: float | None = None,
        detect_shots: bool = True,
    ) -> tuple[Probe, LivenessMeasurements]:
        """Return the probe of `media` and its measurements. `detect_shots` adds shot boundaries.

        See `Verifier` for `seconds` and `deadline`.
        """
        probe = self.probe(
            media, self.liveness_card.input, deadline, seconds=seconds, detect_shots=detect_shots
        )
        return probe, self.pipeline.measure_liveness(probe, self.policy)

    def extract_template(self, reference: Media | Template, deadline: float | None = None) -> Template | None:
        """Return the template of `reference`, or None if it has no usable face.

        See `Verifier` for `deadline`.
        """
        return self._extract_template_or_reasons(reference, deadline)[0]

    def verify_probe(
        self, probe: Probe, liveness: LivenessMeasurements, reference: Template | None
    ) -> Verification:
        """Finish `verify` for `probe`, given its `liveness` measurements and the `reference`, if usable."""
        return self._probe_verifier.verify(probe, liveness, reference)

    @property
    def _probe_verifier(self) -> ProbeVerifier:
        return ProbeVerifier(self.models, self.policy, self._gallery_thresholds)

    def _detect_faces(
        self, media: Media, deadline: float | None, indices: list[int] | None = None
    ) -> list[FrameDetections]:
        with open_media(media, deadline) as source:
            return detect_faces_in_frames(
                source, indices or pick_frames(source.seconds, ClipSpec())[0], self.finder
            )

    def _enroll_photo(
        self,
        photo: Media,
        name: str,
        face: int | None,
        deadline: float | None,
        previous: Sequence[Embedder] = (),
    ) -> Template:
        detections = self._detect_faces(photo, deadline)
        if len(detections) == 1:
            detections = [enrolment.select_subject(self.embedder, detections[0], name, face)]
        elif face is not None:
            raise FaceError(_SINGLE_PHOTO_MESSAGE)
        track = build_face_track(detections)
        return enrolment.add_equivalents(
            enrolment.create_track_template(self.embedder, track, name), previous, track
        )

    def _enroll_live(
        self, video: Media | Template, name: str, seconds: Timestamps, deadline: float | None
    ) -> Template:
        reasons: tuple[Reason, ...] = (Reason.VIDEO_NEEDED,)
        if not isinstance(video, Template):
            check = self.check_person(video, seconds=seconds, deadline=deadline)
            if check.template:
                return self.embedder.select_equivalent(check.template)
            reasons = check.reasons
        raise FaceError(f"Cannot enroll {name} as a live person.", reasons[0].advice, reasons)

    def _read_input(self, source: Media | Template) -> Media | Template:
        """Parse `source` if it holds a template. An unusable one is rejected before any other work."""
        source = read_if_stream(source)
        if isinstance(source, bytes | str | os.PathLike) and is_template(source):
            source = Template.from_bytes(source) if isinstance(source, bytes) else Template.load(source)
        if isinstance(source, Template):
            matcher = select_matcher(self.recognisers, source)
            matcher.require_compatible(source := matcher.select_equivalent(source))
        return source

    def _select_recogniser(self, *sources: Media | Template) -> tuple[Self, list[Media | Template]]:
        """Return a verifier whose recogniser can score the templates in `sources`, and its equivalents."""
        embedder = select_matcher(self.recognisers, *(item for item in sources if isinstance(item, Template)))
        verifier = self
        if embedder is not self.embedder:
            verifier = copy(self)
            verifier.models = self.models.with_embedder(embedder)
            verifier.pipeline = Pipeline(verifier.models)
        return verifier, [
            embedder.select_equivalent(item) if isinstance(item, Template) else item for item in sources
        ]

    def _load_people(self, people: "People") -> None:
        """Raise `RecogniserError` if a search of `people` could only ever find nobody."""
        counts = people.count_templates(*self.recognisers)
        if counts["unusable"] == sum(counts.values()) > 0:
            raise RecogniserError(
                "Everyone in the database was enrolled with another recogniser than those available.",
                "Name it as a previous recogniser (--previous-recognition), or enroll the people again.",
            )

    def _prepare_search(self, media: Media | Template, deadline: float | None) -> tuple[Embedder, Template]:
        """Return the template of `media`, with its equivalents, and the recogniser that scores it."""
        try:
            template = self.enroll(media, deadline=deadline)
        except FaceError as error:
            message = f"Cannot search for the face in {_get_path(media) or 'the photo'}."
            raise FaceError(message, error.reasons[0].advice, error.reasons) from error
        return select_matcher(self.recognisers, template), template

    def _extract_template_or_reasons(
        self, source: Media | Template, deadline: float | None
    ) -> tuple[Template | None, tuple[Reason, ...]]:
        """Return the template of `source`, or None and the failure reasons."""
        source = self._read_input(source)
        if isinstance(source, Template):
            return source, ()
        try:
            return self._enroll_photo(source, "the photo", None, deadline), ()
        except FaceError as error:
            return None, error.reasons

    def _raise_thresholds(self, liveness: float | None, match: float | None) -> None:
        if liveness is not None:
            self._min_liveness_threshold = _validate_threshold("liveness", liveness, self.liveness_threshold)
        if match is not None:
            self._min_match_threshold = _validate_threshold("match", match, self.match_threshold)


def _validate_threshold(task: str, requested: float, current: float) -> float:
    if not (isinstance(requested, Real) and current <= requested <= 1):  # NaN fails
        raise ThresholdError(
            f"The {task} threshold must be a number from {current} to 1, and not {requested!r}.",
            "For a lower one, calibrate a model on your own data.",
        )
    return float(requested)


def _get_path(media: object) -> str | None:
    return os.fsdecode(media) if isinstance(media, str | os.PathLike) else None
