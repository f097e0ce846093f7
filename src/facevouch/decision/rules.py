"""The decision rules, in the order of `Rule`. Every command reaches its verdict through `decide`."""

from dataclasses import replace
from math import inf
from typing import overload

from facevouch.card import LivenessCard, MotionCard
from facevouch.decision.measurements import LivenessMeasurements, MatchMeasurements, VerificationMeasurements
from facevouch.decision.policy import Policy
from facevouch.decision.results import Check, Comparison, Motion, Rule, RuleResult, Score, Verification
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.appearance import AppearanceOutput, combine_outputs
from facevouch.liveness.motion import MotionMeasurements
from facevouch.reasons import Reason


@overload
def decide(measurements: LivenessMeasurements, policy: Policy) -> Check: ...
@overload
def decide(measurements: VerificationMeasurements, policy: Policy) -> Verification: ...
def decide(
    measurements: LivenessMeasurements | VerificationMeasurements, policy: Policy
) -> Check | Verification:
    """Apply the rules to `measurements` under `policy`. A verification always requires a video.

    Raises:
        ValueError: If an early exit under another policy skipped a measurement that `policy` needs.
    """
    if isinstance(measurements, VerificationMeasurements):
        return _decide_verification(measurements, policy)
    check = _decide_liveness(measurements, policy)
    if policy.requires_video:
        return _apply_video_rules(check, measurements.is_edited)
    return _apply_motion_rule(check) if check.motion else check


def decide_match(measurements: MatchMeasurements, min_threshold: float = -inf) -> Comparison:
    """Apply the match rules to `measurements`, at a threshold of at least `min_threshold`."""
    score, threshold = measurements.score, max(measurements.threshold, min_threshold)
    match = Comparison(score=score, threshold=threshold, model=measurements.model, masked=measurements.masked)
    if measurements.failure_reasons:
        return _record(match, RuleResult(Rule.MATCH_ACQUISITION, False), *measurements.failure_reasons)
    if score is None:
        return match
    match = _record(match, RuleResult(Rule.MATCH_ACQUISITION, True))
    match = _record(match, RuleResult.from_score(Rule.MATCH, score, threshold))
    if measurements.person is None:
        return match
    return _record(match, RuleResult(Rule.RUNNER_UP, not measurements.has_close_runner_up), Reason.TOO_ALIKE)


def select_outputs(measurements: LivenessMeasurements, policy: Policy) -> tuple[AppearanceOutput, ...]:
    """Return the outputs in `measurements` that `policy` scores: the first frame's, if it is conclusive."""
    first_frame = measurements.first_frame
    if first_frame and policy.is_conclusive(first_frame, measurements.quality.is_close_up):
        return (first_frame,)
    if not measurements.appearance:
        raise ValueError("`measurements.appearance` is empty. Measure the input with no early exit.")
    return measurements.appearance


def _decide_liveness(measurements: LivenessMeasurements, policy: Policy) -> Check:
    card = policy.liveness
    check = Check(
        input=measurements.input,
        is_photo=measurements.is_photo,
        is_video=measurements.is_video,
        score=None,
        threshold=card.threshold,
        model=card.name,
    )
    if measurements.failure_reasons:
        return _record(check, RuleResult(Rule.ACQUISITION, False), *measurements.failure_reasons)
    check = _record(check, RuleResult(Rule.ACQUISITION, True))
    check = _apply_appearance_rule(
        check, select_outputs(measurements, policy), measurements.has_verified_rotation, card
    )
    check = _apply_quality_rules(check, measurements.quality, card)
    if measurements.motion and check.score is not None:
        check = _apply_flat_motion_rule(check, measurements.motion, policy.motion)
    return check


def _decide_verification(measurements: VerificationMeasurements, policy: Policy) -> Verification:
    check = _decide_liveness(measurements.liveness, policy)
    match = decide_match(measurements.match, policy.min_match_threshold)
    if consistency := measurements.consistency:
        reason = consistency.failure_reason
        if consistency.is_partial:
            # The unmatched frames may show anyone, so neither their appearance nor their motion may count.
            if consistency.motion and consistency.covers(check):
                check = _apply_flat_motion_rule(check, consistency.motion, policy.motion)
            else:
                reason = Reason.FACE_UNCLEAR
        reasons = [reason] if reason else []
        match = _record(match, RuleResult(Rule.IDENTITY_CONSISTENCY, not reasons), *reasons)
    return Verification(liveness=_apply_video_rules(check, measurements.liveness.is_edited), match=match)


def _apply_appearance_rule(
    check: Check, outputs: tuple[AppearanceOutput, ...], has_verified_rotation: bool, card: LivenessCard
) -> Check:
    appearance = combine_outputs(outputs, card.families)
    score, family_scores = appearance.score, dict(appearance.family_scores)
    if has_verified_rotation:
        for family in family_scores.keys() & card.rotation_odds_factors.keys():
            weighted = card.rotation_odds_factors[family] * family_scores[family]
            family_scores[family] = weighted / (weighted + 1 - family_scores[family])
        score = min(family_scores.values(), default=score)
    check = replace(
        check,
        score=score,
        seconds=tuple(timestamp for output in outputs for timestamp in output.timestamps),
        frame_scores=appearance.frame_scores,
        features=appearance.features,
        family_scores=family_scores,
        likeliest_family=appearance.most_probable_family,
        has_verified_rotation=has_verified_rotation,
    )
    return _record(check, RuleResult.from_score(Rule.APPEARANCE, score, check.threshold))


def _apply_quality_rules(check: Check, quality: TrackQuality, card: LivenessCard) -> Check:
    """A poor image is no evidence of an attack, and a static video or a weak close-up none of liveness."""
    if check.failed and quality.defects:
        return _record(_discard_score(check), RuleResult(Rule.IMAGE_QUALITY, False), *quality.defects)
    check = _record(check, RuleResult(Rule.IMAGE_QUALITY, True))
    check = _record(check, RuleResult(Rule.STATIC_VIDEO, not quality.is_static), Reason.FROZEN_VIDEO)
    if quality.is_close_up and card.close_up_threshold and check.score is not None and not check.failed:
        close_up = RuleResult.from_score(Rule.CLOSE_UP, check.score, card.close_up_threshold)
        check = _record(check, close_up, Reason.FACE_TOO_CLOSE)
    return check


def _apply_flat_motion_rule(check: Check, motion: MotionMeasurements, card: MotionCard | None) -> Check:
    """A face with no non-rigid motion is a retry if it is stationary, and an attack if it is displaced."""
    if card is None:
        raise ValueError("`policy.motion` is None, but the measurements include motion.")
    threshold = card.threshold
    # A patch that appears on a photo and disappears again resembles a blink or speech.
    is_local = motion.residual_score is not None and motion.residual_score < card.min_residual_score
    if card.local_threshold and is_local and motion.score >= threshold:
        threshold = card.local_threshold
    check = replace(check, motion=Motion(motion.score, threshold, card.flat_threshold, motion.travel))

    result = RuleResult.from_score(Rule.FLAT_MOTION, motion.score, card.flat_threshold)
    if result.passed or check.failed:
        return _record(check, result)
    if motion.travel < card.min_attack_travel or not check.threshold:
        return _record(check, result, Reason.FROZEN_VIDEO)
    # Rescaled, so that `score < threshold` holds for every attack.
    score, family = check.threshold * motion.score / card.flat_threshold, Rule.FLAT_MOTION.value
    family_scores = check.family_scores | {family: score}
    return _record(replace(check, score=score, family_scores=family_scores, likeliest_family=family), result)


def _apply_video_rules(check: Check, is_edited: bool | None) -> Check:
    """Require one continuous recording of a moving face. What was not measured does not pass."""
    if not check.is_video:
        return _record(_discard_score(check), RuleResult(Rule.VIDEO_LENGTH, False), Reason.VIDEO_NEEDED)
    if check.score is None:
        return check
    check = _record(check, RuleResult(Rule.VIDEO_LENGTH, True))
    check = _record(check, RuleResult(Rule.CONTINUITY, is_edited is False), Reason.VIDEO_EDITED)
    return check if check.has_verified_rotation else _apply_motion_rule(check)


def _apply_motion_rule(check: Check) -> Check:
    """Require motion that no image can make. A person who was too still is asked to try again."""
    result = RuleResult(Rule.MOTION, False)
    if check.motion:
        result = RuleResult.from_score(Rule.MOTION, check.motion.score, check.motion.threshold)
    return _record(check, result, Reason.FROZEN_VIDEO)


def _record[Result: Score](result: Result, rule_result: RuleResult, *reasons: Reason) -> Result:
    """Add `rule_result`, and `reasons` if it failed. A rule that is applied twice keeps its first failure."""
    by_rule = {previous.rule: previous for previous in result.rules}
    if by_rule.setdefault(rule_result.rule, rule_result).passed:
        by_rule[rule_result.rule] = rule_result
    if not rule_result.passed:
        result = replace(result, failure_reasons=tuple(dict.fromkeys(result.failure_reasons + reasons)))
    return replace(result, rules=tuple(by_rule.values()))


def _discard_score(check: Check) -> Check:
    return replace(
        check,
        score=None,
        rules=tuple(result for result in check.rules if result.rule != Rule.APPEARANCE),
        seconds=(),
        frame_scores=(),
        features=None,
        family_scores={},
        motion=None,
        has_verified_rotation=False,
    )
