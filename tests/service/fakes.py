"""A verifier that takes its measurements from an image's grey level, and applies the real decision rules."""

import threading
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image
from scipy.special import logit

from facevouch.capture.step import Step
from facevouch.card import LivenessCard, MotionCard
from facevouch.decision import (
    Identification,
    LivenessMeasurements,
    MatchMeasurements,
    Policy,
    VerificationMeasurements,
    decide,
    decide_match,
)
from facevouch.errors import FaceError
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.liveness.motion import MotionMeasurements
from facevouch.media.source import open_media
from facevouch.reasons import Reason
from facevouch.recognition.best_frame import BestFrame
from facevouch.recognition.matcher import get_matcher
from facevouch.recognition.template import Template, is_template
from tests.media.support import write_encoded_video
from tests.storage.templates import create_template

POLICY = Policy(
    liveness=LivenessCard(name="fake", threshold=0.5, close_up_threshold=0.62),
    motion=MotionCard(name="fake-motion", threshold=0.5),
)

# The grey level of a streamed frame selects the behaviour of `FakeCapture`.
LEVELS = (0, 60, 100, 140, 180, 230)
NO_FACE_LEVEL, ATTACK_LEVEL, WRONG_MOVE_LEVEL, SLOW_DEVICE_LEVEL, NO_MOVE_LEVEL, LIVE_LEVEL = LEVELS


def make_frame(level, size=(32, 32), image_format="JPEG"):
    Image.new("L", size, level).save(file := BytesIO(), image_format)
    return file.getvalue()


def make_video(level):
    return write_encoded_video(
        BytesIO(), [np.full((32, 32, 3), level, np.uint8)] * 4, "libvpx", format="webm"
    ).getvalue()


LIVE, ATTACK, DARK = make_video(LIVE_LEVEL), make_video(ATTACK_LEVEL), make_video(NO_FACE_LEVEL)
PHOTO = make_frame(LIVE_LEVEL, image_format="PNG")
FACELESS_PHOTO = make_frame(NO_FACE_LEVEL, image_format="PNG")


def make_retry(*reasons):
    return decide(LivenessMeasurements(failure_reasons=reasons), POLICY)


class FakeCapture:
    """Advances by one frame with each push, according to the nearest of `LEVELS`."""

    def __init__(self, verifier, reference, people, challenge):
        self._verifier, self._reference, self._people, self._frame_count = verifier, reference, people, 0
        self._prompts = ["centre", "left", "up"] if challenge else ["centre"]
        self._frames_to_first_move = min(2, len(self._prompts))
        self.timestamps = []

    def process_frame(self, image, timestamp):
        step = self.push(image, timestamp)
        self._verdict = step.verdict
        return Step(progress=1, is_complete=True) if step.verdict else step

    def score_attempt(self):
        return self._verdict

    def push(self, image, timestamp):
        assert timestamp > max(self.timestamps, default=-1)
        self.timestamps.append(timestamp)
        with open_media(image) as source:
            mean = next(iter(source.read([0]))).mean()
        level = min(LEVELS, key=lambda level: abs(level - mean))
        if level == NO_FACE_LEVEL and self._frame_count == 0:
            return Step(guidance=(Reason.TOO_DARK,))
        if level == NO_FACE_LEVEL:
            return Step(verdict=make_retry(Reason.FACE_LOST))
        if level == SLOW_DEVICE_LEVEL:
            return Step(verdict=make_retry(Reason.TOO_FEW_FRAMES))
        if level == WRONG_MOVE_LEVEL and self._frame_count >= self._frames_to_first_move:
            return Step(verdict=make_retry(Reason.WRONG_MOVE))
        if self._frame_count == len(self._prompts) and level != NO_MOVE_LEVEL:
            return Step(progress=1, verdict=self._evaluate_video(LIVE if level == LIVE_LEVEL else ATTACK))
        if level != NO_MOVE_LEVEL or self._frame_count < self._frames_to_first_move:
            self._frame_count += 1
        progress = self._frame_count / (len(self._prompts) + 1)
        return Step(prompt=self._prompts[self._frame_count - 1], progress=progress)

    def _evaluate_video(self, video):
        if self._reference:
            return self._verifier.verify(video, self._reference)
        if self._people is not None:
            return self._verifier.identify(video, self._people)
        return self._verifier.check_person(video)


class FakeVerifier:
    """The appearance score is the grey level over 255, and black is too dark. Clearing `gate` blocks calls.

    Every image shows `face`, a synthetic template. It is compared with references by the real matcher.
    """

    def __init__(self):
        self.gate = threading.Event()
        self.gate.set()
        self.call_count = 0
        self.captures = []
        self.motion_score, self.is_close_up = 1.0, False
        self.face = create_template(0)
        self.embedder = get_matcher(self.face, None)
        self.match_threshold = self.embedder.get_threshold(0)

    @property
    def recognisers(self):
        return [self.embedder]

    def stricter(self, liveness_threshold=None, match_threshold=None):
        assert liveness_threshold is match_threshold is None
        return self

    def with_gallery_thresholds(self, people):
        self.match_threshold = people.compute_statistics(self.embedder).pair_thresholds[0]
        return self

    def capture(self, reference=None, *, people=None, challenge=True, mirrored=False, start_over=True):
        self.captures.append(capture := FakeCapture(self, reference, people, challenge))
        capture.is_mirrored = mirrored
        return capture

    def load(self):
        pass

    def check(self, media, deadline=None, video=False):
        policy = replace(POLICY, requires_video=video)
        return self._add_best_frame(decide(self._measure_liveness(media, deadline), policy))

    def check_person(self, media, deadline=None):
        return self.check(media, deadline, video=True)

    def enroll(self, *photos, face=None, live=False, deadline=None):
        if is_template(photos[0]):
            return Template.from_bytes(photos[0])
        if any(self.check(photo, deadline).score is None for photo in photos):
            raise FaceError("Cannot enroll a photo (too_dark).")
        return self.face

    def compare(self, a, b, deadline=None):
        return decide_match(
            MatchMeasurements(score=self.check(a, deadline).score, threshold=0.3, model="fake")
        )

    def verify(self, media, reference, deadline=None):
        template = reference if isinstance(reference, Template) else self.enroll(reference, deadline=deadline)
        liveness = self._measure_liveness(media, deadline)
        score = None if liveness.failure_reasons else self.embedder.score(self.face, template)
        match = MatchMeasurements(score=score, threshold=self.match_threshold, model="fake")
        verification = decide(VerificationMeasurements(liveness=liveness, match=match), POLICY)
        return replace(verification, liveness=self._add_best_frame(verification.liveness))

    def identify(self, media, people, deadline=None):
        candidate = people.find_best_candidate(self.embedder, self.face)
        verdict = self.verify(
            media, candidate.person.template if candidate else create_template(999), deadline
        )
        name = candidate and candidate.person.name
        return Identification(liveness=verdict.liveness, match=verdict.match, person=name)

    def find_candidates(self, media, people, count, deadline=None):
        return people.find_candidates(self.embedder, self.enroll(media), count)

    def _measure_liveness(self, media, deadline):
        self.call_count += 1
        assert self.gate.wait(30)
        with open_media(media, deadline) as source:
            timestamps = tuple(source.seconds[:8].tolist())
            scores = np.array([[frame.mean() / 255] for frame in source.read(range(len(timestamps)))])
        measurements = LivenessMeasurements(is_photo=source.is_photo, is_video=not source.is_photo)
        if scores[0, 0] < 0.05:
            return replace(measurements, failure_reasons=(Reason.TOO_DARK,))
        return replace(
            measurements,
            is_edited=False,
            appearance=(AppearanceOutput(logit(scores), -logit(scores), scores, timestamps),),
            quality=TrackQuality(is_close_up=self.is_close_up),
            motion=None if source.is_photo else MotionMeasurements(self.motion_score),
        )

    def _add_best_frame(self, check):
        if check.score is None:
            return check
        return replace(check, best_frame=BestFrame((0.2, 0.1, 0.8, 0.9), make_frame(LIVE_LEVEL), self.face))
