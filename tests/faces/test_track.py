from dataclasses import replace

import cv2
import numpy as np
import pytest

from facevouch.faces.face import Face
from facevouch.faces.quality import is_static_video
from facevouch.faces.track import build_face_track, detect_faces_in_frames
from facevouch.media.source import open_media
from facevouch.media.writer import encode_video
from tests.support import make_selfie_frames


@pytest.fixture(scope="module")
def detect_faces(finder):
    def detect_in_frames(frames):
        with open_media(list(frames)) as source:
            return detect_faces_in_frames(source, range(len(frames)), finder)

    return detect_in_frames


def add_second_face(frame, scale):
    other = np.zeros_like(frame)
    small = cv2.resize(frame, None, fx=scale, fy=scale)
    other[: small.shape[0], : small.shape[1]] = small
    return np.hstack([frame, other])


@pytest.mark.parametrize(
    ("transform", "reasons"),
    [
        (lambda frame: frame, []),
        (lambda frame: frame // 4, []),
        (lambda frame: add_second_face(frame, 0.45), []),
        (lambda frame: add_second_face(frame, 0.9), ["multiple_faces"]),
        (lambda frame: frame // 25, ["too_dark"]),
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 8), ["too_blurred"]),
        (lambda frame: cv2.resize(frame, None, fx=0.25, fy=0.25), ["face_too_small"]),
        (lambda frame: np.full_like(frame, 128), ["no_face"]),
    ],
)
def test_track_reports_failure_reasons(detect_faces, transform, reasons):
    assert (
        list(build_face_track(detect_faces([transform(frame) for frame in make_selfie_frames(2)])).reasons)
        == reasons
    )


@pytest.mark.parametrize(("blank_count", "reasons"), [(1, []), (2, ["face_lost"])])
def test_face_is_lost_when_absent_from_half_of_frames(detect_faces, blank_count, reasons):
    frames = make_selfie_frames(4)
    frames[:blank_count] = 128

    track = build_face_track(detect_faces(frames))

    assert track.indices == tuple(range(blank_count, 4))
    assert list(track.reasons) == reasons


def test_frames_before_first_detection_are_searched_again():
    face = Face(np.zeros((68, 3), np.float32))

    class BrightFrameFinder:
        def find_faces(self, image, nearby_face, *, search_rotated_tiles):
            return [face] if nearby_face or image.any() else []

    with open_media([np.full((8, 8, 3), level, np.uint8) for level in (0, 0, 255, 0)]) as source:
        detections = detect_faces_in_frames(source, range(4), BrightFrameFinder())

    assert [frame_detections.faces for frame_detections in detections] == [[face]] * 4


def test_larger_bystander_does_not_replace_tracked_face(detect_faces):
    detections = detect_faces(make_selfie_frames(3))
    (subject_face,) = detections[1].faces
    larger = subject_face.warp(np.array([[1.2, 0, 150], [0, 1.2, 0]]))
    detections[1] = replace(detections[1], faces=[larger, subject_face])

    track = build_face_track(detections)

    assert track.faces[1] is subject_face
    assert not track.reasons


def test_profile_pose_is_turned_away(detect_faces):
    (frame_detections,) = detect_faces(make_selfie_frames(1))
    (face,) = frame_detections.faces
    centre = face.landmarks.mean(axis=0)
    cos, sin = np.cos(1.3), np.sin(1.3)
    rotated = (face.landmarks - centre) @ np.float32([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) + centre

    assert build_face_track([replace(frame_detections, faces=[Face(rotated)])]).reasons == ("turned_away",)


def test_repeated_image_is_static_after_compression(detect_faces):
    """An image with added motion or noise is the motion model's responsibility."""
    frames = make_selfie_frames(4)
    with open_media(encode_video([frames[0]] * 4)) as source:
        still, moving = (
            build_face_track(detect_faces(list(source.read(range(4))))),
            build_face_track(detect_faces(frames)),
        )

    assert is_static_video(still.images, still.faces)
    assert not is_static_video(moving.images, moving.faces)
    assert not is_static_video(still.images[:1], still.faces[:1])
