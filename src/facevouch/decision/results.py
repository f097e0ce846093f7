"""The output of `decide`. A result derives its decision from the scores and reasons that it carries."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum, auto
from typing import Literal, NamedTuple, Self, cast

import cv2
import numpy as np

from facevouch.decision.schemas import (
    CheckRecord,
    ComparisonRecord,
    IdentificationRecord,
    RuleRecord,
    RulesRecord,
    ScoreRecord,
    VerificationRecord,
)
from facevouch.reasons import Reason
from facevouch.recognition.best_frame import BestFrame, Box
from facevouch.recognition.template import Template


class Rule(StrEnum):
    """The decision rules, in the order in which they are applied. docs/verdicts.md specifies each."""

    ACQUISITION = auto()
    APPEARANCE = auto()
    IMAGE_QUALITY = auto()
    STATIC_VIDEO = auto()
    CLOSE_UP = auto()
    FLAT_MOTION = auto()
    VIDEO_LENGTH = auto()
    CONTINUITY = auto()
    MOTION = auto()
    MATCH_ACQUISITION = auto()
    MATCH = auto()
    RUNNER_UP = auto()
    IDENTITY_CONSISTENCY = auto()


@dataclass(frozen=True, slots=True)
class RuleResult:
    """The outcome of one rule. `score` and `threshold` are None for a rule that compares no score."""

    rule: Rule
    passed: bool
    score: float | None = None
    threshold: float | None = None

    @classmethod
    def from_score(cls, rule: Rule, score: float, threshold: float) -> Self:
        """Return the result of `rule`, which passes if `score >= threshold`. NaN fails."""
        return cls(rule, bool(score >= threshold), score, threshold)

    def to_dict(self) -> RuleRecord:
        return cast(RuleRecord, asdict(self) | {"rule": self.rule.value})


@dataclass(frozen=True, slots=True)
class Motion:
    """The motion model's score, from 0 to 1 with higher meaning live, and its thresholds."""

    score: float
    threshold: float  # of `Rule.MOTION`
    flat_threshold: float  # of `Rule.FLAT_MOTION`
    travel: float  # the range of the face's position or size, in face sizes


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    """One score against its model's threshold; higher means live, or the same person."""

    score: float | None  # None: nothing could be scored
    threshold: float
    model: str
    failure_reasons: tuple[Reason, ...] = ()  # why there is no score, or why a passing one is not enough
    rules: tuple[RuleResult, ...] = ()  # those that were applied, in order

    @property
    def failed(self) -> bool:
        return self.score is not None and not self.score >= self.threshold  # NaN fails

    @property
    def passed(self) -> bool:
        return self.score is not None and not self.failed and not self.failure_reasons

    @property
    def decided_by(self) -> RuleResult | None:
        """The rule that caused the decision. For a pass, it is the one that holds `score`."""
        if self.passed:
            candidates = [result for result in self.rules if result.rule in (Rule.APPEARANCE, Rule.MATCH)]
        else:
            candidates = [result for result in self.rules if not result.passed]
        if self.failed:  # a rejection takes precedence over the rules that ask for a retry
            rejecting_rules = (Rule.APPEARANCE, Rule.FLAT_MOTION, Rule.MATCH)
            candidates = [result for result in candidates if result.rule in rejecting_rules]
        return candidates[0] if candidates else None

    def _to_score_record(self) -> ScoreRecord:
        return {"score": self.score, "threshold": self.threshold, "model": self.model}


class _BestFrameMixin:
    """Access to the best frame. Except for `box` and `review_jpeg`, it must show one live person."""

    __slots__ = ()

    @property
    def _check(self) -> "Check":
        raise NotImplementedError

    @property
    def box(self) -> Box | None:
        """The face's bounding box in the best frame."""
        return self._check.best_frame.box if self._check.best_frame else None

    @property
    def jpeg(self) -> bytes | None:
        """The best frame as a JPEG file: sharp, frontal, and with the eyes open."""
        return self._check.best_frame.jpeg if self._check.best_frame and self._check.passed else None

    @property
    def review_jpeg(self) -> bytes | None:
        """The best frame whatever the decision, for a reviewer. It may show an attack, or another person."""
        return self._check.best_frame.review_jpeg if self._check.best_frame else None

    @property
    def picture(self) -> np.ndarray | None:
        """The same frame as an RGB array (H, W, 3)."""
        jpeg = self.jpeg
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB) if jpeg else None

    @property
    def template(self) -> Template | None:
        """The template of the person in front of the camera."""
        return self._check.best_frame.template if self._check.best_frame and self._check.passed else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Check(Score, _BestFrameMixin):
    """The result of presentation attack detection: whether a live person is in front of the camera."""

    input: str | None = None
    is_photo: bool = False
    is_video: bool = False  # a short clip is neither a photo nor a video
    seconds: tuple[float, ...] = ()  # the timestamps of the scored frames
    frame_scores: tuple[float, ...] = ()
    features: np.ndarray | None = field(default=None, repr=False, compare=False)
    family_scores: dict[str, float] = field(default_factory=dict, hash=False)  # `score` is their minimum
    likeliest_family: str | None = None  # the most probable attack type, whatever the decision
    motion: Motion | None = None  # None: the input is too short, or nothing was scored
    has_verified_rotation: bool = False  # a challenge verified head rotations, which replace `motion`
    best_frame: BestFrame | None = field(default=None, repr=False, compare=False)

    @property
    def _check(self) -> "Check":
        return self

    @property
    def family(self) -> str | None:
        """The detected attack type, if the model distinguishes types."""
        return self.likeliest_family if self.failed else None

    @property
    def decision(self) -> Literal["live", "attack", "retry"]:
        if self.passed:
            return "live"
        return "attack" if self.failed else "retry"

    @property
    def reasons(self) -> tuple[Reason, ...]:
        reasons = [Reason.NOT_LIVE] if self.failed else []
        reasons += self.failure_reasons
        if self.is_photo:
            reasons.append(Reason.SINGLE_PHOTO)
        elif self.score is not None and not self.is_video:
            reasons.append(Reason.SHORT_CLIP)
        return tuple(reasons)

    @property
    def counted_score(self) -> float | None:
        """The score for error rates. It is None for a retry, which is a failure to acquire."""
        return None if self.decision == "retry" else self.score

    def to_dict(self) -> CheckRecord:
        return {
            "input": self.input,
            "decision": self.decision,
            "reasons": _to_codes(self.reasons),
            **self._to_score_record(),
            "family": self.family,
            **_to_rules_record(self),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison(Score):
    """The result of comparing two faces: whether they are the same person."""

    input: tuple[str | None, str | None] = (None, None)
    input_reasons: tuple[tuple[Reason, ...], tuple[Reason, ...]] = ((), ())  # each input's failure reasons
    masked: bool = False  # whether either face wears a mask

    @property
    def decision(self) -> Literal["match", "mismatch", "retry"]:
        if self.passed:
            return "match"
        return "mismatch" if self.failed else "retry"

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return (Reason.NO_MATCH, *self.failure_reasons) if self.failed else self.failure_reasons

    def to_dict(self) -> ComparisonRecord:
        return {
            "input": self.input,
            "decision": self.decision,
            "reasons": _to_codes(self.reasons),
            "input_reasons": [_to_codes(reasons) for reasons in self.input_reasons],
            **self._to_score_record(),
            "masked": self.masked,
            **_to_rules_record(self),
        }


class TemplateUpgrade(NamedTuple):
    """An outdated reference, and the template by the recogniser in use that may replace it."""

    old: Template
    new: Template


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification(_BestFrameMixin):
    """The result of verification: whether the person of the reference is in front of the camera, live."""

    liveness: Check
    match: Comparison
    # Set if the reference is outdated, and the person passed a challenge and matched it by a wide margin.
    upgrade: TemplateUpgrade | None = field(default=None, repr=False, compare=False)

    @property
    def _check(self) -> Check:
        return self.liveness

    @property
    def input(self) -> str | None:
        return self.liveness.input

    @property
    def decision(self) -> Literal["accept", "reject", "retry"]:
        if self.liveness.passed and self.match.passed:
            return "accept"
        is_non_mated = Reason.NO_MATCH in self.match.reasons or Reason.FACE_CHANGED in self.match.reasons
        return "reject" if self.liveness.failed or is_non_mated else "retry"

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return tuple(dict.fromkeys(self.liveness.reasons + self.match.reasons))

    @property
    def rules(self) -> tuple[RuleResult, ...]:
        """The rules that were applied, in order."""
        return self.liveness.rules + self.match.rules

    @property
    def decided_by(self) -> RuleResult | None:
        """The rule that caused the decision. For an `accept`, it is `Rule.MATCH`."""
        if self.liveness.failed or (self.decision == "retry" and not self.liveness.passed):
            return self.liveness.decided_by
        return self.match.decided_by

    def to_dict(self) -> VerificationRecord:
        return {
            "input": self.input,
            "decision": self.decision,
            "reasons": _to_codes(self.reasons),
            "liveness": {**self.liveness._to_score_record(), "family": self.liveness.family},
            "match": {**self.match._to_score_record(), "masked": self.match.masked},
            **_to_rules_record(self),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Identification(Verification):
    """The result of identification. `match` is the comparison with the best candidate."""

    person: str | None = None  # None unless the decision is `accept`

    def __post_init__(self) -> None:
        if self.decision != "accept":
            object.__setattr__(self, "person", None)

    def to_dict(self) -> IdentificationRecord:
        return {**Verification.to_dict(self), "person": self.person}


Verdict = Check | Comparison | Verification


def _to_codes(reasons: tuple[Reason, ...]) -> list[Reason]:
    """Convert to plain strings, which every serialiser accepts."""
    return cast(list[Reason], [reason.value for reason in reasons])


def _to_rules_record(verdict: Verdict) -> RulesRecord:
    return {
        "decided_by": verdict.decided_by.to_dict() if verdict.decided_by else None,
        "rules": [result.to_dict() for result in verdict.rules],
    }
