"""Identification, live enrolment, stricter thresholds, and the best frame and template of a result."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from facevouch import People
from facevouch.demo import synthesise_attacks
from facevouch.errors import FaceError, SetupError, ThresholdError
from facevouch.faces.face import Face
from facevouch.faces.topology import LEFT_EYE, RIGHT_EYE
from facevouch.faces.track import FaceTrack
from facevouch.recognition.best_frame import find_best_frame_index
from facevouch.recognition.embedder import Embedder, Embeddings
from tests.storage.templates import (
    create_similar_template,
    create_template,
    create_template_with_score,
    enroll_similar_people,
)
from tests.support import BLANK_FRAMES, get_real_video_path, make_selfie_frames, make_timestamp_kwargs


@pytest.fixture(scope="module")
def subject_template(verifier, portrait):
    return verifier.enroll(portrait)


@pytest.fixture
def people(subject_template):
    people = People(":memory:")
    people.add("alice", subject_template)
    for seed in range(30):
        people.add(f"user-{seed}", create_template(seed))
    return people


def test_identify_applies_the_search_threshold_for_the_gallery_size(
    zero_threshold_verifier, subject_frames, people, subject_template
):
    verdict = zero_threshold_verifier.identify(
        subject_frames, people, **make_timestamp_kwargs(subject_frames)
    )

    assert (verdict.decision, verdict.person, verdict.to_dict()["person"]) == ("accept", "alice", "alice")
    assert (
        verdict.match.threshold
        == zero_threshold_verifier.embedder.get_search_threshold(0, len(people))
        >= zero_threshold_verifier.match_threshold
    )
    assert verdict.match.score == pytest.approx(
        zero_threshold_verifier.compare(verdict.template, subject_template).score, abs=1e-5
    )
    assert [match.person for match in zero_threshold_verifier.search(subject_frames[0], people)] == ["alice"]


@pytest.mark.parametrize(
    ("make_frames", "decision", "reason"),
    [
        pytest.param(lambda subject, impostor: impostor, "reject", "no_match", id="impostor"),
        pytest.param(
            lambda subject, impostor: [impostor[0], *subject],
            "reject",
            "face_changed",
            id="impostor, then subject",
        ),
        pytest.param(
            lambda subject, impostor: [subject[0]] * 4, "retry", "frozen_video", id="repeated photo"
        ),
        pytest.param(lambda subject, impostor: subject[0], "retry", "video_needed", id="single photo"),
        pytest.param(lambda subject, impostor: BLANK_FRAMES, "retry", "no_face", id="no face"),
    ],
)
def test_invalid_probes_identify_nobody_and_only_the_live_impostor_has_a_template(
    zero_threshold_verifier, subject_frames, impostor_frames, people, make_frames, decision, reason
):
    frames = make_frames(subject_frames, impostor_frames)

    verdict = zero_threshold_verifier.identify(frames, people, **make_timestamp_kwargs(frames))

    assert (verdict.decision, verdict.person, reason in verdict.reasons) == (decision, None, True)
    assert "'alice'" not in repr(verdict) + repr(verdict.to_dict())
    assert (verdict.template is None, verdict.picture is None) == (reason != "no_match",) * 2
    if reason != "no_match":
        with pytest.raises(FaceError) as raised:
            zero_threshold_verifier.enroll(frames, live=True, **make_timestamp_kwargs(frames))
        assert reason in raised.value.reasons


def test_a_replay_attack_is_neither_identified_nor_enrolled(verifier, people, subject_template):
    frames = synthesise_attacks(verifier.finder)["simulated screen attack"]

    verdict = verifier.identify(frames, people, **make_timestamp_kwargs(frames))

    assert (verdict.decision, verdict.person, verdict.match.passed) == ("reject", None, True)
    assert (verdict.template, verdict.picture, len(verdict.box)) == (None, None, 4)
    kept = cv2.imdecode(
        np.frombuffer(pickle.loads(pickle.dumps(verdict)).review_jpeg, np.uint8), cv2.IMREAD_COLOR_RGB
    )
    assert min(np.abs(kept - frame.astype(int)).mean() for frame in frames) < 5
    for media, reason in ((frames, "not_live"), (subject_template, "video_needed")):
        with pytest.raises(FaceError) as raised:
            verifier.enroll(media, live=True, **make_timestamp_kwargs(frames))
        assert reason in raised.value.reasons


def test_a_real_video_enrolls_live(verifier):
    assert (
        verifier.compare(verifier.enroll(get_real_video_path(), live=True), get_real_video_path()).score
        > 0.95
    )


def test_a_close_runner_up_is_a_retry(zero_threshold_verifier, subject_frames, people, subject_template):
    people.add("twin", create_similar_template(subject_template, 0.98), force=True)

    verdict = zero_threshold_verifier.identify(
        subject_frames, people, **make_timestamp_kwargs(subject_frames)
    )

    assert (verdict.decision, verdict.reasons, verdict.person) == ("retry", ("too_alike",), None)


def test_results_report_the_raised_thresholds_of_the_gallery(
    zero_threshold_verifier, subject_frames, subject_template
):
    verifier, people = zero_threshold_verifier, People(":memory:")
    enroll_similar_people(people, create_template(0))
    statistics, timestamps = (
        people.compute_statistics(verifier.embedder),
        make_timestamp_kwargs(subject_frames),
    )
    reference = create_template_with_score(subject_template, verifier.match_threshold + 0.15)

    raised = verifier.with_gallery_thresholds(people).verify(subject_frames, reference, **timestamps)

    assert (raised.decision, raised.match.threshold) == ("reject", statistics.pair_thresholds[0])
    assert verifier.verify(subject_frames, reference, **timestamps).decision == "accept"
    identified = verifier.identify(subject_frames, people, **timestamps)
    assert identified.match.threshold == statistics.search_thresholds[0] > raised.match.threshold


def test_a_capture_identifies(zero_threshold_verifier, people, subject_template):
    capture = zero_threshold_verifier.capture(people=people, challenge=False)
    frames = make_selfie_frames(40)

    steps = (capture.push(frame, index / 10) for index, frame in enumerate(frames))
    verdict = next(step.verdict for step in steps if step.verdict)

    assert (verdict.decision, verdict.person, verdict.picture.shape) == ("accept", "alice", frames[0].shape)
    with pytest.raises(SetupError):
        zero_threshold_verifier.capture(subject_template, people=People(":memory:"))


def test_search_without_a_face_raises_face_error(verifier, people):
    with pytest.raises(FaceError):
        verifier.search(BLANK_FRAMES[0], people)


def test_a_check_embeds_nothing_until_its_template_is_read(
    zero_threshold_verifier, subject_frames, subject_template, monkeypatch
):
    frames, calls, embed = subject_frames.copy(), [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda *arguments: calls.append(1) or embed(*arguments))

    check = zero_threshold_verifier.check(frames, **make_timestamp_kwargs(frames))
    frames[:] = 0  # as a camera reuses its buffer

    assert (len(check.box), check.to_dict()["decision"], calls) == (4, "live", [])
    assert zero_threshold_verifier.compare(check.template, subject_template).score > 0.8
    assert min(np.abs(check.picture - frame.astype(int)).mean() for frame in subject_frames) < 3
    assert zero_threshold_verifier.faces(check.picture)[0].box == pytest.approx(check.box, abs=0.02)
    assert pickle.loads(pickle.dumps(check)).template.to_bytes() == check.template.to_bytes()


def test_a_check_of_two_people_gives_no_template(zero_threshold_verifier, subject_frames, impostor_frames):
    frames = [*subject_frames[:2], *impostor_frames[:2]]

    check = zero_threshold_verifier.check(frames, **make_timestamp_kwargs(frames))

    assert (check.decision, check.template, check.picture) == ("live", None, None)


def test_the_best_frame_is_sharp_and_frontal_with_open_eyes(finder, portrait):
    (frontal,) = finder.find_faces(portrait)
    eyes_closed = frontal.landmarks.copy()
    for eye in (LEFT_EYE, RIGHT_EYE):
        eyes_closed[eye, 1] = eyes_closed[eye, 1].mean()
    turned = frontal.landmarks.copy()
    turned[:, 2] += turned[:, 0] / 2
    frames = [
        (cv2.GaussianBlur(portrait, (0, 0), 3), frontal),
        (portrait, Face(eyes_closed)),
        (portrait, Face(turned)),
    ]

    images, faces = zip(*frames, (portrait, frontal), strict=True)

    assert find_best_frame_index(FaceTrack((0, 1, 2, 3), (0, 1, 2, 3), images, faces)) == 3


def test_stricter_does_not_modify_the_original_verifier(verifier, portrait, people, subject_template):
    strict, masked = verifier.stricter(0.99, 0.9), replace(subject_template, masked=True)
    similar = create_similar_template(subject_template, 0.8, masked=True)

    assert (verifier.check(portrait).decision, strict.check(portrait).decision) == ("live", "attack")
    assert (verifier.compare(masked, similar).passed, strict.compare(masked, similar).passed) == (True, False)
    assert (len(verifier.search(similar, people)), strict.search(similar, people)) == (1, [])
    assert strict.embedder is verifier.embedder
    assert verifier.stricter(match_threshold=verifier.match_threshold).compare(
        masked, similar
    ) == verifier.compare(masked, similar)


@pytest.mark.parametrize("threshold", [float("nan"), float("inf"), 1.01, 0, 0.01, "0.9"])
@pytest.mark.parametrize("parameter", ["liveness_threshold", "match_threshold"])
def test_stricter_rejects_a_lower_or_invalid_threshold(verifier, parameter, threshold):
    with pytest.raises(ThresholdError):
        verifier.stricter(**{parameter: threshold})
    with pytest.raises(ThresholdError):
        verifier.stricter(**{parameter: 0.9}).stricter(**{parameter: 0.8})


def test_head_rotations_replace_motion_only_if_every_frame_is_matched(
    zero_threshold_verifier, subject_frames, subject_template, monkeypatch
):
    probe = zero_threshold_verifier.probe(
        subject_frames,
        zero_threshold_verifier.liveness_card.input,
        detect_shots=True,
        **make_timestamp_kwargs(subject_frames),
    )
    measurements = zero_threshold_verifier.pipeline.measure_liveness(
        replace(probe, has_verified_rotation=True)
    )
    verdict = zero_threshold_verifier.verify_probe(probe, measurements, subject_template)
    assert (verdict.liveness.motion, verdict.decision) == (None, "accept")

    usable = np.isin(probe.track.timestamps, verdict.liveness.seconds)
    usable[::2] = True
    monkeypatch.setattr(Embeddings, "usable", usable)

    assert zero_threshold_verifier.verify_probe(probe, measurements, subject_template).reasons == (
        "face_unclear",
    )
