"""The decision rules, with no model loaded."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from facevouch.card import DEFAULT_LIVENESS, DEFAULT_MOTION, read_card
from facevouch.decision import (
    Check,
    Comparison,
    ConsistencyMeasurements,
    LivenessMeasurements,
    MatchMeasurements,
    Rule,
    Verification,
    VerificationMeasurements,
    decide,
    decide_match,
    is_video,
)
from facevouch.decision.schemas import CheckRecord
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.motion import MotionMeasurements
from facevouch.reasons import Reason
from tests.measurements import POLICY, make_liveness, make_output

BLURRED = TrackQuality(defects=(Reason.TOO_BLURRED,))
STATIC = TrackQuality(is_static=True)
CLOSE_UP = TrackQuality(is_close_up=True)
MATED = MatchMeasurements(score=0.6, threshold=0.3, model="recognition")
NON_MATED = replace(MATED, score=0.1)
UNSCORED = replace(MATED, score=None)
ALL_MATCHED = ConsistencyMeasurements(is_matched=(True, True), matched_timestamps=(0.0, 1.0))


def make_verification(score=0.8, match=MATED, consistency=None, **overrides):
    liveness = make_liveness(score, **overrides)
    return VerificationMeasurements(liveness=liveness, match=match, consistency=consistency)


def make_partial_match(motion_score=0.8, matched_timestamp=0.0, **overrides):
    """Return measurements in which only the frame at `matched_timestamp` matches. Frame 0 is scored."""
    consistency = ConsistencyMeasurements(
        is_matched=(True, False),
        matched_timestamps=(matched_timestamp,),
        motion=MotionMeasurements(motion_score),
    )
    return make_verification(consistency=consistency, **overrides)


def make_inconsistent(reason):
    return make_verification(consistency=replace(ALL_MATCHED, failure_reason=reason))


# The cases that each rule decides: measurements, decision, reasons, and the rule's score and threshold.
# fmt: off
RULE_TABLE = {
    "acquisition": [
        (LivenessMeasurements(failure_reasons=(Reason.NO_FACE,)), "retry", "no_face", None),
    ],
    "appearance": [
        (make_liveness(0.5), "live", "", (0.5, 0.5)),
        (make_liveness(0.2), "attack", "not_live", (0.2, 0.5)),
        (make_liveness(0.6, quality=BLURRED), "live", "", (0.6, 0.5)),
        (make_liveness(0.8, quality=CLOSE_UP), "live", "", (0.8, 0.5)),
        (make_liveness(0.2, quality=CLOSE_UP), "attack", "not_live", (0.2, 0.5)),
        (make_liveness(0.2, quality=STATIC), "attack", "not_live frozen_video", (0.2, 0.5)),
        (
            make_liveness(0.2, motion=MotionMeasurements(0.05, travel=1)),
            "attack", "not_live frozen_video", (0.2, 0.5),
        ),
        (make_liveness(is_edited=True), "live", "", (0.8, 0.5)),
        (make_liveness(is_video=False, motion=None), "live", "short_clip", (0.8, 0.5)),
        (make_liveness(0.45, has_verified_rotation=True, motion=None), "live", "", (0.675 / 1.225, 0.5)),
        (make_verification(0.2, NON_MATED), "reject", "not_live no_match", (0.2, 0.5)),
    ],
    "image_quality": [
        (make_liveness(0.2, quality=BLURRED), "retry", "too_blurred", None),
    ],
    "static_video": [
        (make_liveness(quality=STATIC), "retry", "frozen_video", None),
    ],
    "close_up": [
        (make_liveness(0.588, quality=CLOSE_UP), "retry", "face_too_close", (0.588, 0.62)),
    ],
    "flat_motion": [
        (make_liveness(motion=MotionMeasurements(0.05, travel=0.29)), "retry", "frozen_video", (0.05, 0.1)),
        (
            make_liveness(motion=MotionMeasurements(0.05, travel=0.3)),
            "attack", "not_live frozen_video", (0.05, 0.1),
        ),
        (
            make_liveness(quality=STATIC, motion=MotionMeasurements(0.05, travel=1)),
            "attack", "not_live frozen_video", (0.05, 0.1),
        ),
        (make_partial_match(0.05), "retry", "frozen_video", (0.05, 0.1)),
        (make_partial_match(motion=MotionMeasurements(0.05)), "retry", "frozen_video", (0.05, 0.1)),
    ],
    "video_length": [
        (make_verification(0.8, UNSCORED, is_video=False, motion=None), "retry", "video_needed", None),
        (make_verification(0.2, UNSCORED, is_video=False, motion=None), "retry", "video_needed", None),
    ],
    "continuity": [
        (make_verification(is_edited=True), "retry", "video_edited", None),
        (make_verification(is_edited=None), "retry", "video_edited", None),
    ],
    "motion": [
        (make_liveness(motion=MotionMeasurements(0.4, travel=1)), "retry", "frozen_video", (0.4, 0.7)),
        (make_verification(motion=MotionMeasurements(0.4, 0.1)), "retry", "frozen_video", (0.4, 0.7)),
        (make_verification(motion=MotionMeasurements(0.8, 0.4)), "retry", "frozen_video", (0.8, 0.9)),
        (make_verification(motion=None), "retry", "frozen_video", None),
        (make_partial_match(0.4), "retry", "frozen_video", (0.4, 0.7)),
    ],
    "match_acquisition": [
        (
            make_verification(match=replace(UNSCORED, failure_reasons=(Reason.BAD_REFERENCE,))),
            "retry", "bad_reference", None,
        ),
        (
            make_verification(match=replace(UNSCORED, failure_reasons=(Reason.NO_MATCH,))),
            "reject", "no_match", None,
        ),
    ],
    "match": [
        (make_verification(consistency=ALL_MATCHED), "accept", "", (0.6, 0.3)),
        (make_verification(has_verified_rotation=True, motion=None), "accept", "", (0.6, 0.3)),
        (make_partial_match(), "accept", "", (0.6, 0.3)),
        (make_verification(match=NON_MATED), "reject", "no_match", (0.1, 0.3)),
        (make_verification(match=NON_MATED, quality=STATIC), "reject", "frozen_video no_match", (0.1, 0.3)),
    ],
    "runner_up": [
        (
            make_verification(match=replace(MATED, person="alice", has_close_runner_up=True)),
            "retry", "too_alike", None,
        ),
    ],
    "identity_consistency": [
        (make_inconsistent(Reason.FACE_CHANGED), "reject", "face_changed", None),
        (make_inconsistent(Reason.TURNED_AWAY), "retry", "turned_away", None),
        (make_partial_match(matched_timestamp=1.0), "retry", "face_unclear", None),
        (make_partial_match(has_verified_rotation=True, motion=None), "retry", "face_unclear", None),
    ],
}
# fmt: on


@pytest.mark.parametrize(
    ("rule", "measurements", "decision", "reasons", "score_and_threshold"),
    [
        pytest.param(rule, *case, id=f"{rule}-{index}")
        for rule, cases in RULE_TABLE.items()
        for index, case in enumerate(cases)
    ],
)
def test_rule_table(rule, measurements, decision, reasons, score_and_threshold):
    result = decide(measurements, POLICY)

    assert (result.decision, list(result.reasons)) == (decision, reasons.split())
    assert (result.decided_by.rule, result.decided_by.passed) == (rule, decision in ("live", "accept"))
    assert (result.decided_by.score, result.decided_by.threshold) == pytest.approx(
        score_and_threshold or (None, None)
    )


def test_rules_are_applied_tested_and_documented_in_the_same_order():
    page = (Path(__file__).parents[1] / "docs" / "verdicts.md").read_text(encoding="utf-8")
    section = page.partition("\n## Rules\n")[2].partition("\n## ")[0]
    documented = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    measurements = make_verification(0.8, replace(MATED, person="alice"), ALL_MATCHED, quality=CLOSE_UP)

    applied = [result.rule for result in decide(measurements, POLICY).rules]

    assert applied == list(Rule) == list(RULE_TABLE) == documented


def test_a_flat_motion_attack_scores_below_the_liveness_threshold():
    check = decide(make_liveness(motion=MotionMeasurements(0.05, travel=1)), POLICY)

    assert (check.family, check.score, check.threshold) == ("flat_motion", 0.25, 0.5)
    assert check.family_scores == pytest.approx({"paper_mask": 0.8, "flat_motion": 0.25})


def test_a_discarded_score_leaves_no_attack_type_or_appearance_result():
    check = decide(make_liveness(0.2, quality=BLURRED), POLICY)

    assert (check.score, check.family, check.family_scores, check.motion) == (None, None, {}, None)
    assert [result.rule for result in check.rules] == ["acquisition", "image_quality"]


def test_a_policy_can_require_a_video_for_check():
    measurements = make_liveness(is_edited=True)

    assert decide(measurements, POLICY).decision == "live"
    assert decide(measurements, replace(POLICY, requires_video=True)).decided_by.rule == "continuity"


@pytest.mark.parametrize(("min_threshold", "threshold"), [(0.1, 0.3), (0.7, 0.7)])
def test_the_minimum_match_threshold_never_lowers_the_matchers(min_threshold, threshold):
    policy = replace(POLICY, min_match_threshold=min_threshold)

    assert decide_match(MATED, min_threshold).threshold == threshold
    assert decide(make_verification(), policy).match.threshold == threshold


@pytest.mark.parametrize(
    ("threshold", "quality", "score", "timestamps"),
    [
        (0.5, TrackQuality(), 0.75, (0.0,)),
        (0.7, TrackQuality(), 0.5, (0.0, 1.0)),
        (0.9, TrackQuality(), 0.75, (0.0,)),
        (0.5, CLOSE_UP, 0.5, (0.0, 1.0)),
    ],
)
def test_the_early_exit_is_replayed_under_each_threshold(threshold, quality, score, timestamps):
    outputs = (make_output(0.75, 0.0), make_output(0.25, 1.0))
    measurements = make_liveness(first_frame=outputs[0], appearance=outputs, quality=quality)

    check = decide(measurements, POLICY.with_liveness_threshold(threshold))

    assert (check.score, check.seconds) == (pytest.approx(score), timestamps)


def test_measurements_that_an_early_exit_skipped_are_an_error_under_another_threshold():
    measurements = make_liveness(first_frame=make_output(0.75), appearance=())

    with pytest.raises(ValueError, match="no early exit"):
        decide(measurements, POLICY.with_liveness_threshold(0.7))


@pytest.mark.parametrize(
    ("card", "override", "measurements", "decisions"),
    [
        (
            "liveness",
            {"rotation_odds_factors": {}},
            make_liveness(0.45, has_verified_rotation=True),
            ("live", "attack"),
        ),
        (
            "motion",
            {"min_attack_travel": 2},
            make_liveness(motion=MotionMeasurements(0.05, travel=1)),
            ("attack", "retry"),
        ),
        ("motion", {"min_residual_score": 0.85}, make_verification(), ("accept", "retry")),
    ],
)
def test_margins_are_read_from_the_cards(card, override, measurements, decisions):
    policy = replace(POLICY, **{card: getattr(POLICY, card).model_copy(update=override)})

    assert (decide(measurements, POLICY).decision, decide(measurements, policy).decision) == decisions


def test_cards_without_the_margin_keys_get_the_values_of_0_3_0(tmp_path):
    expected = {
        DEFAULT_LIVENESS: {"rotation_odds_factors": {"paper_mask": 1.5}},
        DEFAULT_MOTION: {"local_fraction": 0.35, "min_residual_score": 0.5, "min_attack_travel": 0.3},
    }
    for directory, values in expected.items():
        stored = read_card(directory).model_dump_json(exclude=set(values))
        (tmp_path / "card.json").write_text(stored)

        assert read_card(tmp_path).model_dump(include=set(values)) == values


score_fields = st.fixed_dictionaries(
    {
        "score": st.sampled_from([None, math.nan, 0.2, 0.5, 0.9]),
        "threshold": st.just(0.5),
        "model": st.just("test"),
        "failure_reasons": st.sampled_from([(), (Reason.TOO_DARK,), (Reason.FACE_CHANGED,)]),
    }
)


@given(score_fields, score_fields)
def test_accept_requires_two_passing_scores_with_no_failure_reason(liveness, match):
    both_pass = all(
        fields["score"] in (0.5, 0.9) and not fields["failure_reasons"] for fields in (liveness, match)
    )

    verdict = Verification(liveness=Check(**liveness), match=Comparison(**match))

    assert (verdict.decision == "accept") == both_pass
    if 0.2 in (liveness["score"], match["score"]):
        assert verdict.decision == "reject"
        assert verdict.reasons


def test_an_unscored_photo_as_json():
    measurements = LivenessMeasurements(input="a.jpg", is_photo=True, failure_reasons=(Reason.NO_FACE,))
    acquisition = {"rule": "acquisition", "passed": False, "score": None, "threshold": None}

    assert json.loads(json.dumps(decide(measurements, POLICY).to_dict())) == {
        "input": "a.jpg",
        "decision": "retry",
        "reasons": ["no_face", "single_photo"],
        "score": None,
        "threshold": 0.5,
        "model": "appearance",
        "family": None,
        "decided_by": acquisition,
        "rules": [acquisition],
    }


def test_a_result_that_0_3_0_stored_still_fits_the_schema():
    record = decide(make_liveness(), POLICY).to_dict()
    del record["decided_by"], record["rules"]

    assert TypeAdapter(CheckRecord).validate_python(record) == record


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [([0, 0.4, 0.8, 1.2], True), ([0, 0.03, 0.07, 0.1], False), ([0, 1, 2], False), ([], False)],
)
def test_a_video_is_four_frames_over_a_second(timestamps, expected):
    assert is_video(timestamps) == expected
