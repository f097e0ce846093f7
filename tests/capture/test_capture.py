"""No video of prompted rotations can be distributed, so these tests use real frames with stubbed poses."""

import random
import tracemalloc
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from facevouch import People
from facevouch.capture import capture as capture_module
from facevouch.capture import challenge, challenge_attempt
from facevouch.capture.challenge import Pose
from facevouch.errors import FaceError, MediaError, SetupError, StorageError
from facevouch.faces.track import FrameDetections
from facevouch.reasons import Reason
from tests.capture.support import load_talking_frames, render_curled_print
from tests.support import load_impostor_portrait

PROMPT_POSES = {"left": Pose(25, 0), "right": Pose(-25, 0), "up": Pose(0, -20), "down": Pose(0, 20)}
NEUTRAL_INDEX, ROTATED_INDEX = 0, 54  # two frames between which the head rotates
BLANK_FRAME = np.full((288, 352, 3), 140, np.uint8)


@pytest.fixture(scope="module")
def reference_template(verifier):
    return verifier.enroll(load_talking_frames()[30])


@pytest.fixture(scope="module")
def impostor_frame():
    return cv2.resize(load_impostor_portrait()[:210], (352, 288))


@pytest.fixture
def run_capture(monkeypatch):
    """Push frames until a verdict.

    `get_frame(prompt)` returns a frame and the direction of its stubbed pose.
    """
    poses, clock = {}, [0.0]

    def get_stubbed_pose(detections: FrameDetections):
        return poses[detections.timestamp]

    for module in (capture_module, challenge_attempt):
        monkeypatch.setattr(module, "get_pose", get_stubbed_pose)
    monkeypatch.setattr(challenge, "_random", random.Random(1))

    def push_until_verdict(capture, get_frame, duration=20, rate=5):
        steps, prompt = [], None
        for _ in range(round(duration * rate)):
            clock[0] += 1 / rate
            frame, direction = get_frame(prompt)
            poses[clock[0]] = PROMPT_POSES.get(direction, Pose(0, 0))
            steps.append(capture.push(frame, clock[0]))
            prompt = steps[-1].prompt
            if steps[-1].verdict:
                break
        return steps

    return push_until_verdict


def follow_prompt(prompt):
    return load_talking_frames()[ROTATED_INDEX if prompt in PROMPT_POSES else NEUTRAL_INDEX], prompt


def make_static_camera(frame):
    return lambda _: (frame, None)


def push_frames(capture, frames, start=0, rate=10):
    return [capture.push(frame, start + index / rate) for index, frame in enumerate(frames)]


def collect_verdicts(steps):
    return [(step.verdict.decision, *step.verdict.reasons) for step in steps if step.verdict]


def test_mated_subject_following_prompts_is_accepted(verifier, reference_template, run_capture):
    steps = run_capture(verifier.capture(reference_template), follow_prompt)
    assert collect_verdicts(steps) == [("accept",)]
    assert steps[0].guidance == (Reason.HOLD_STILL,)
    assert [step.progress for step in steps] == sorted(step.progress for step in steps)
    assert {step.completed_moves for step in steps} == set(range(steps[-1].total_moves + 1))
    assert verifier.compare(steps[-1].verdict.template, reference_template).decision == "match"


def test_non_mated_subject_following_prompts_is_rejected(verifier, impostor_frame, run_capture):
    assert collect_verdicts(run_capture(verifier.capture(impostor_frame), follow_prompt)) == [
        ("reject", Reason.NO_MATCH)
    ]


def test_capture_identifies_enrolled_person(verifier, reference_template, run_capture, tmp_path):
    people = People(tmp_path / "people.db")
    people.add("user-17", reference_template)
    assert run_capture(verifier.capture(people=people), follow_prompt)[-1].verdict.person == "user-17"


def test_failed_evaluation_does_not_accept_next_person(
    verifier, reference_template, impostor_frame, run_capture, monkeypatch
):
    people = People(":memory:")
    people.add("user-17", reference_template)
    capture = verifier.capture(people=people)

    def raise_storage_error(*_):
        raise StorageError("The database is down.")

    with monkeypatch.context() as outage:
        outage.setattr(people, "find_best_candidate", raise_storage_error)
        with pytest.raises(StorageError):
            run_capture(capture, follow_prompt)
    assert (
        collect_verdicts(
            run_capture(capture, make_static_camera(load_talking_frames()[NEUTRAL_INDEX]), duration=1)
            + run_capture(capture, make_static_camera(impostor_frame), 3)
        )
        == []
    )


def test_wrong_move_is_retry(verifier, run_capture):
    def move_in_wrong_direction(prompt):
        wrong_directions = {"left": "up", "up": "right", "right": "down", "down": "left"}
        return follow_prompt(prompt)[0], wrong_directions.get(prompt)

    assert collect_verdicts(run_capture(verifier.capture(), move_in_wrong_direction)) == [
        ("retry", Reason.WRONG_MOVE)
    ]


def test_opposite_horizontal_move_names_the_mirrored_camera(verifier, run_capture):
    def follow_in_mirror(prompt):
        return follow_prompt(prompt)[0], {"left": "right", "right": "left"}.get(prompt, prompt)

    assert collect_verdicts(run_capture(verifier.capture(), follow_in_mirror)) == [
        ("retry", Reason.WRONG_MOVE, Reason.MIRRORED_CAMERA)
    ]


def test_mirrored_option_flips_frames_back(verifier):
    frames = load_talking_frames()[:78:3]
    (expected,), (actual,) = (
        [step.verdict.to_dict() for step in push_frames(capture, feed) if step.verdict]
        for capture, feed in (
            (verifier.capture(challenge=False), frames),
            (verifier.capture(challenge=False, mirrored=True), [frame[:, ::-1] for frame in frames]),
        )
    )
    assert actual == expected


def test_repeated_failures_delay_the_next_attempt(verifier, run_capture):
    def move_in_wrong_direction(prompt):
        return follow_prompt(prompt)[0], prompt in PROMPT_POSES and ("down" if prompt == "up" else "up")

    capture = verifier.capture()
    runs = [run_capture(capture, move_in_wrong_direction, rate=4) for _ in range(5)]
    waiting_counts = [sum(Reason.TOO_MANY_ATTEMPTS in step.guidance for step in steps) for steps in runs]
    assert waiting_counts == [0, 0, 0, 0, 15]


def test_process_frame_leaves_the_verdict_to_one_call_of_score_attempt(verifier):
    capture = verifier.capture(start_over=False)
    push_frames(capture, [load_talking_frames()[0]] * 6)
    step = capture.process_frame(BLANK_FRAME, 5)
    assert (step.is_complete, step.prompt, step.progress, step.verdict) == (True, None, 1, None)
    assert capture.score_attempt().reasons == (Reason.TOO_FEW_FRAMES,)
    with pytest.raises(SetupError, match="No attempt"):
        capture.score_attempt()


@pytest.mark.parametrize("attack_type", ["curled", "mirrored", "another person"])
def test_pose_without_verified_rotation_does_not_count(
    verifier, finder, reference_template, impostor_frame, run_capture, attack_type
):
    photo = load_talking_frames()[NEUTRAL_INDEX]
    face = finder.find_faces(photo)[0]
    frontal_frame = render_curled_print(photo, face, 0, radius=1)
    rotated_frame = {
        "curled": render_curled_print(photo, face, 25, radius=1),
        "mirrored": frontal_frame[:, ::-1],
        "another person": impostor_frame,
    }[attack_type]
    capture = verifier.capture(reference_template, start_over=False)
    steps = run_capture(
        capture, lambda prompt: (rotated_frame if prompt in PROMPT_POSES else frontal_frame, prompt), rate=4
    )
    assert steps[-1].verdict.decision == "retry"
    assert max(step.progress for step in steps[:-1]) < 0.4
    if attack_type == "curled":  # the attempt ends before a degraded frame can produce a high residual
        assert (steps[-1].verdict.reasons, len(steps) < 20) == ((Reason.FLAT_TURN,), True)


def test_slide_show_of_several_scenes_is_retry(verifier, finder, reference_template, run_capture):
    rotated_frame = load_talking_frames()[ROTATED_INDEX]
    face = finder.find_faces(rotated_frame)[0]
    is_background = np.hypot(*(np.indices(rotated_frame.shape[:2]).T - face.centre[::-1]).T) > 0.6 * face.size
    background = cv2.resize(
        np.random.default_rng(0).integers(0, 255, (18, 22, 3), np.uint8), rotated_frame.shape[1::-1]
    )
    other_scene = np.where(is_background[..., None], background, rotated_frame)
    steps = run_capture(
        verifier.capture(reference_template),
        lambda prompt: (
            other_scene if prompt in PROMPT_POSES else load_talking_frames()[NEUTRAL_INDEX],
            prompt,
        ),
    )
    assert steps[-1].verdict.decision != "accept"
    assert Reason.VIDEO_EDITED in steps[-1].verdict.reasons


def test_bystander_does_not_fail_attempt(verifier, reference_template, impostor_frame, run_capture):
    def get_frame(prompt):
        frame, direction = follow_prompt(prompt)
        return np.hstack([frame, impostor_frame if prompt else BLANK_FRAME]), direction

    assert collect_verdicts(run_capture(verifier.capture(reference_template), get_frame)) == [("accept",)]


@pytest.mark.parametrize("portrait_scale", [0.8, 1.2])
def test_person_at_the_centre_is_followed_beside_a_portrait(
    verifier, finder, reference_template, impostor_frame, run_capture, portrait_scale
):
    subject_face, portrait_face = (
        finder.find_faces(image)[0] for image in (load_talking_frames()[NEUTRAL_INDEX], impostor_frame)
    )
    scale = portrait_scale * subject_face.size / portrait_face.size
    matrix = np.column_stack([scale * np.eye(2), (100, 130) - scale * portrait_face.centre])
    wall = cv2.warpAffine(impostor_frame, matrix, (200, 288), borderValue=(140, 140, 140))

    def get_frame(prompt):
        frame, direction = follow_prompt(prompt)
        return np.hstack([wall, frame[:, 60:-60], BLANK_FRAME[:, :200]]), direction

    assert len(finder.find_faces(get_frame(None)[0])) == 2
    assert collect_verdicts(run_capture(verifier.capture(reference_template), get_frame)) == [("accept",)]


@pytest.mark.parametrize("gap_seconds", [0, 1, 4])
def test_next_person_starts_new_attempt(
    verifier, reference_template, impostor_frame, run_capture, gap_seconds
):
    capture = verifier.capture(reference_template)
    steps = run_capture(capture, make_static_camera(impostor_frame), duration=2)
    assert steps[-1].prompt in PROMPT_POSES
    steps += run_capture(capture, make_static_camera(BLANK_FRAME), gap_seconds) + run_capture(
        capture, follow_prompt
    )
    assert collect_verdicts(steps) == [("accept",)]


def test_face_lost_ends_attempt_without_start_over(verifier, run_capture):
    capture = verifier.capture(start_over=False)
    run_capture(capture, make_static_camera(load_talking_frames()[NEUTRAL_INDEX]), duration=2)
    assert collect_verdicts(run_capture(capture, make_static_camera(BLANK_FRAME))) == [
        ("retry", Reason.FACE_LOST)
    ]


def test_verdict_is_returned_once_and_not_inherited(verifier, reference_template, impostor_frame):
    capture, video = verifier.capture(reference_template, challenge=False), load_talking_frames()[::3]
    assert collect_verdicts(push_frames(capture, video + video[::-1])) == [("accept",)]
    later_steps = push_frames(capture, [impostor_frame] * 55, start=8, rate=5)
    assert [verdict[0] for verdict in collect_verdicts(later_steps)] in (["reject"], ["retry"])


@pytest.mark.parametrize("rate", [5, 30])
def test_passive_attempt_with_motion_takes_two_seconds(verifier, rate):
    steps = push_frames(
        verifier.capture(challenge=False), load_talking_frames()[:90][:: 30 // rate], rate=rate
    )
    assert collect_verdicts(steps) == [("live",)]
    assert {step.prompt for step in steps} == {None, "centre"}
    assert 2 <= [bool(step.verdict) for step in steps].index(True) / rate <= 2.8


def test_passive_attempt_asks_for_motion_and_waits_for_it(verifier):
    frames = [load_talking_frames()[0]] * 20 + load_talking_frames()[:120:6]
    steps = push_frames(verifier.capture(challenge=False), frames, rate=5)
    assert collect_verdicts(steps) == [("live",)]
    assert {step.guidance[-1] for step in steps if step.prompt} == {Reason.BLINK_OR_SPEAK}
    assert [bool(step.verdict) for step in steps].index(True) > 20


def test_passive_attempt_does_not_accept_static_or_edited_video(verifier, reference_template):
    static_frames, edited_frames = (
        [load_talking_frames()[30]] * 90,
        load_talking_frames()[:45:3] + [frame[:, ::-1] for frame in load_talking_frames()[45:90:3]],
    )
    for frames, reason in ((static_frames, Reason.FROZEN_VIDEO), (edited_frames, Reason.VIDEO_EDITED)):
        (verdict,) = collect_verdicts(
            push_frames(verifier.capture(reference_template, challenge=False), frames)
        )
        assert verdict[0] != "accept"
        assert reason in verdict


def test_distant_or_moving_face_starts_no_attempt(verifier):
    def render_distant_person(scale, left):
        frame, person = (
            np.full((720, 1280, 3), 140, np.uint8),
            cv2.resize(load_talking_frames()[0], None, fx=scale, fy=scale),
        )
        frame[200 : 200 + len(person), left : left + person.shape[1]] = person
        return frame

    distant_frames, moving_frames = (
        [render_distant_person(0.65, 500)] * 12,
        [render_distant_person(1.5, 50 * index) for index in range(14)],
    )
    for frames, reason in ((distant_frames, Reason.FACE_TOO_SMALL), (moving_frames, Reason.HOLD_STILL)):
        steps = push_frames(verifier.capture(challenge=False), frames)
        assert {step.prompt for step in steps} == {None}
        assert reason in {reason for step in steps for reason in step.guidance}


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda frame: BLANK_FRAME, Reason.NO_FACE),
        (lambda frame: frame // 16, Reason.TOO_DARK),
        (lambda frame: np.hstack([frame, frame]), Reason.MULTIPLE_FACES),
        (lambda frame: frame[70:205, 110:245], Reason.FACE_TOO_CLOSE),
        (lambda frame: frame[:175], Reason.OFF_CENTRE),
    ],
)
def test_guidance_is_returned_for_first_frame(verifier, transform, reason):
    steps = push_frames(verifier.capture(), [transform(load_talking_frames()[0])] * 8)
    assert reason in steps[0].guidance
    assert {step.prompt for step in steps} == {None}


def test_low_frame_rate_is_reported_as_too_few_frames(verifier):
    assert push_frames(verifier.capture(), load_talking_frames()[:4], rate=2)[-1].guidance == (
        Reason.TOO_FEW_FRAMES,
    )
    capture = verifier.capture(start_over=False)
    assert push_frames(capture, [load_talking_frames()[0]] * 8)[-1].prompt
    assert collect_verdicts(push_frames(capture, load_talking_frames()[:1], start=3)) == [
        ("retry", Reason.TOO_FEW_FRAMES)
    ]


def test_bytes_bgr_and_reused_array_give_same_verdict(verifier, reference_template):
    frames, buffer = load_talking_frames()[:78:3], np.empty_like(load_talking_frames()[0])

    def encode_png(frame):
        Image.fromarray(frame).save(file := BytesIO(), "PNG", compress_level=0)
        return file.getvalue()

    def yield_in_reused_buffer(channel_order):
        for frame in frames:
            buffer[:] = frame[..., channel_order]
            yield buffer

    feeds = [
        (frames, False),
        (map(encode_png, frames), True),
        (yield_in_reused_buffer([0, 1, 2]), False),
        (yield_in_reused_buffer([2, 1, 0]), True),
    ]
    runs = (
        push_frames(verifier.capture(reference_template, challenge=False, bgr=bgr), feed)
        for feed, bgr in feeds
    )
    first, *others = ([step.verdict.to_dict() for step in steps if step.verdict] for steps in runs)
    assert first[0]["decision"] == "accept"
    assert others == [first] * 3


def test_memory_is_bounded_before_attempt_starts(verifier):
    capture, frame = verifier.capture(), np.hstack([load_talking_frames()[0]] * 2)
    push_frames(capture, [frame] * 5, rate=30)
    tracemalloc.start()
    push_frames(capture, [frame] * 60, start=1, rate=30)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < 3 * frame.nbytes


def test_invalid_input_raises_and_preserves_state(verifier):
    with pytest.raises(FaceError, match="reference"):
        verifier.capture(BLANK_FRAME)
    capture = verifier.capture()
    push_frames(capture, [load_talking_frames()[0]] * 4, start=1)
    for frame, seconds in (
        (b"not an image", 2),
        (None, 2),
        (BLANK_FRAME / 255, 2),
        (BLANK_FRAME, 0),
        (BLANK_FRAME, np.nan),
        (BLANK_FRAME, "2"),
    ):
        with pytest.raises(MediaError):
            capture.push(frame, seconds)
    assert capture.push(load_talking_frames()[0], 1.4).prompt == "centre"
