import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from facevouch import Verifier
from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.decision import decide
from facevouch.demo import synthesise_attacks
from facevouch.errors import FaceError, ModelError, TemplateError
from facevouch.liveness.motion import MotionMeasurements
from facevouch.media.source import open_media
from facevouch.recognition.embedder import Embeddings
from tests.support import (
    BLANK_FRAMES,
    get_real_video_path,
    load_impostor_portrait,
    make_timestamp_kwargs,
    write_video,
)


def test_check_scores_a_path_bytes_and_frames_alike(verifier, subject_frames, tmp_path):
    path = write_video(tmp_path / "selfie.mp4", subject_frames)

    from_path, from_bytes, from_frames = map(verifier.check, (path, path.read_bytes(), subject_frames))

    assert from_path.input == str(path)
    assert replace(from_path, input=None) == from_bytes
    assert from_frames.score == pytest.approx(from_path.score, abs=0.15)


def test_the_reference_is_closed_before_the_video_is_opened(verifier, subject_frames, monkeypatch):
    """Each may use the whole memory limit for a file."""
    events = []

    @contextmanager
    def record_open_media(*arguments, **options):
        events.append("opened")
        with open_media(*arguments, **options) as source:
            yield source
        events.append("closed")

    monkeypatch.setattr("facevouch.verifier.open_media", record_open_media)

    verifier.verify(subject_frames, subject_frames[0])

    assert events == ["opened", "closed"] * 2


def test_a_second_frame_is_scored_unless_the_first_is_conclusive(verifier, subject_frames, impostor_frames):
    early_exit = verifier.check(subject_frames)
    near_threshold = verifier.stricter(liveness_threshold=early_exit.score).check(subject_frames)
    two_scenes = verifier.check([*subject_frames[:4], *impostor_frames])

    assert (early_exit.decision, len(early_exit.seconds)) == ("live", 1)
    assert near_threshold.seconds[0] < 1.5 / 30 < near_threshold.seconds[1]  # a frame from each half
    family = min(
        near_threshold.family_scores, key=near_threshold.family_scores.get
    )  # the one that `frame_scores` follow
    assert (
        near_threshold.frame_scores[near_threshold.seconds.index(*early_exit.seconds)]
        == early_exit.family_scores[family]
    )
    assert len(two_scenes.seconds) == 2


def test_stored_measurements_give_the_result_of_check_at_every_threshold(verifier, subject_frames):
    probe = verifier.probe(
        subject_frames, verifier.liveness_card.input, **make_timestamp_kwargs(subject_frames)
    )
    measurements = pickle.loads(pickle.dumps(verifier.pipeline.measure_liveness(probe)))
    first_frame_score = verifier.check(subject_frames).score

    frame_counts = []
    for threshold in (0.5, first_frame_score, 0.999):
        check = decide(measurements, verifier.policy.with_liveness_threshold(threshold))

        assert check == verifier.stricter(threshold).check(
            subject_frames, **make_timestamp_kwargs(subject_frames)
        )
        frame_counts.append(len(check.seconds))
    assert frame_counts == [1, 2, 1]


def test_an_early_exit_runs_the_appearance_model_once(verifier, subject_frames):
    _, measurements = verifier.measure(subject_frames)

    assert (len(measurements.first_frame.timestamps), measurements.appearance) == (1, ())


def test_concurrent_checks_equal_serial_checks(verifier, subject_frames):
    clips = [subject_frames[:2], subject_frames[1:3], subject_frames[2:]]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(verifier.check, clips)) == [verifier.check(clip) for clip in clips]


def test_a_photo_is_scored_with_the_reason_single_photo(zero_threshold_verifier, portrait):
    check = zero_threshold_verifier.check(portrait)

    assert (check.decision, check.reasons) == ("live", ("single_photo",))


def test_check_opens_no_socket_when_models_are_cached(verifier, portrait, monkeypatch):
    verifier.load()
    monkeypatch.setattr(socket, "socket", None)

    assert Verifier().check(portrait) == verifier.check(portrait)


def test_verify_accepts_a_mated_probe_with_or_without_a_mask(
    zero_threshold_verifier, subject_frames, portrait
):
    style = sample_mask_style(np.random.default_rng(1))
    masked = [
        apply_mask(frame, zero_threshold_verifier.finder.find_faces(frame)[0].landmarks, style)
        for frame in subject_frames
    ]

    unmasked_result = zero_threshold_verifier.verify(
        subject_frames, portrait, **make_timestamp_kwargs(subject_frames)
    )
    masked_result = zero_threshold_verifier.verify(
        masked, zero_threshold_verifier.enroll(portrait), **make_timestamp_kwargs(masked)
    )

    assert (unmasked_result.decision, unmasked_result.match.masked) == ("accept", False)
    assert (masked_result.decision, masked_result.match.masked) == ("accept", True)
    thresholds = unmasked_result.match.threshold, masked_result.match.threshold
    assert thresholds == zero_threshold_verifier.embedder.card.pair_thresholds[:2]
    assert (
        zero_threshold_verifier.compare(masked[0], masked[1]).threshold
        == zero_threshold_verifier.embedder.card.masked_threshold
    )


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
            lambda subject, impostor: np.concatenate([impostor, subject], 2),
            "retry",
            "multiple_faces",
            id="side by side",
        ),
        pytest.param(
            lambda subject, impostor: [subject[0]] * 4, "retry", "frozen_video", id="repeated photo"
        ),
        pytest.param(lambda subject, impostor: subject[0], "retry", "video_needed", id="single photo"),
        pytest.param(lambda subject, impostor: BLANK_FRAMES, "retry", "no_face", id="no face"),
    ],
)
def test_verify_does_not_accept_invalid_probes(
    zero_threshold_verifier, portrait, subject_frames, impostor_frames, make_frames, decision, reason
):
    frames = make_frames(subject_frames, impostor_frames)

    verdict = zero_threshold_verifier.verify(frames, portrait, **make_timestamp_kwargs(frames))

    assert verdict.decision == decision
    assert reason in verdict.reasons


@pytest.mark.parametrize(
    ("frame_pattern", "reason"),
    [("pp--pp--", "frozen_video"), ("pppp----", "face_unclear")],
    ids=["motion", "appearance"],
)
def test_verify_excludes_unmatched_frames_from_liveness(verifier, monkeypatch, frame_pattern, reason):
    with open_media(get_real_video_path()) as source:
        live = list(source.read(range(0, 120, 15)))
    is_photo = np.array([letter == "p" for letter in frame_pattern])
    probe = verifier.probe(
        [live[2] if photo else frame for photo, frame in zip(is_photo, live, strict=True)],
        verifier.liveness_card.input,
        seconds=np.arange(8) / 2,
    )
    measurements, reference = verifier.pipeline.measure_liveness(probe), verifier.enroll(live[2])
    measurements = replace(
        measurements,
        is_edited=False,
        first_frame=None,
        appearance=tuple(replace(output, timestamps=(0.0, 2.0)) for output in measurements.appearance),
        motion=MotionMeasurements(score=1.0),
    )
    monkeypatch.setattr(Embeddings, "usable", is_photo)

    verdict = verifier.verify_probe(probe, measurements, reference)

    assert decide(measurements, verifier.policy).passed
    assert (verdict.decision, verdict.reasons) == ("retry", (reason,))


def test_verify_rejects_a_mated_presentation_attack(verifier, portrait):
    for frames in synthesise_attacks(verifier.finder).values():
        verdict = verifier.verify(frames, portrait, **make_timestamp_kwargs(frames))

        assert (verdict.decision, verdict.reasons[0], verdict.match.passed) == ("reject", "not_live", True)


def test_the_reference_may_be_a_scan_with_a_small_face(verifier, portrait, subject_frames):
    scan = np.full((2400, 1700, 3), 240, np.uint8)
    scan[300:600, 200:456] = portrait[::2, ::2]

    assert verifier.compare(scan, subject_frames[0]).decision == "match"


def test_a_reference_without_a_face_gives_bad_reference(zero_threshold_verifier, subject_frames):
    verdict = zero_threshold_verifier.verify(
        subject_frames, BLANK_FRAMES[0], **make_timestamp_kwargs(subject_frames)
    )

    assert (verdict.decision, verdict.reasons) == ("retry", ("bad_reference",))


def test_two_people_cannot_share_a_template(verifier, portrait):
    with pytest.raises(FaceError, match="photo 2 does not look like the person in photo 1"):
        verifier.enroll(portrait, load_impostor_portrait())


def test_another_models_template_is_rejected(verifier, portrait, subject_frames):
    foreign_template = replace(verifier.enroll(portrait), model="0" * 64)
    with pytest.raises(TemplateError, match="again"):
        verifier.verify(subject_frames, foreign_template.to_bytes())


def test_a_missing_model_is_an_error_even_without_a_face(tmp_path):
    with pytest.raises(ModelError, match=r"card\.json"):
        Verifier(liveness=tmp_path).check(BLANK_FRAMES)


def test_the_shipped_models_accept_a_real_video_only_for_a_mated_reference(verifier, portrait):
    with open_media(get_real_video_path()) as source:
        (mated_photo,) = source.read([30])

    mated, non_mated = (verifier.verify(get_real_video_path(), photo) for photo in (mated_photo, portrait))

    assert (mated.decision, non_mated.decision, non_mated.reasons) == ("accept", "reject", ("no_match",))
    assert mated.liveness.threshold == 0.5
    assert (mated.liveness.score, mated.match.score) == pytest.approx((0.664, 0.942), abs=0.02)


@pytest.mark.parametrize("container_type", [bytearray, memoryview, BytesIO])
def test_compare_accepts_buffers_and_file_objects(verifier, portrait, container_type):
    Image.fromarray(portrait).save(photo := BytesIO(), "PNG")
    template = verifier.enroll(portrait).to_bytes()

    assert verifier.compare(
        container_type(template), container_type(photo.getvalue())
    ).score == pytest.approx(1)
