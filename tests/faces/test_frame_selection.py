"""A brief change of the eyes between evenly spaced frames reaches the motion model."""

from functools import partial

import cv2
import numpy as np
import pytest

from facevouch.card import ClipSpec
from facevouch.faces.finder import FaceFinder
from facevouch.faces.frame_selection import select_motion_frames, substitute_frames
from facevouch.faces.probe import extract_probe
from facevouch.faces.topology import LEFT_EYE, RIGHT_EYE
from facevouch.faces.track import FaceTrack, detect_faces_in_frames
from facevouch.media.source import open_media
from tests.support import get_real_video_path

FRAME_COUNT, BLINK_INDEX = 36, 12
EVEN_INDICES = list(range(0, FRAME_COUNT, 5))


@pytest.fixture(scope="module")
def finder():
    return FaceFinder()


@pytest.fixture(scope="module")
def frames():
    with open_media(get_real_video_path()) as source:
        return list(source.read(range(len(source.seconds))))


@pytest.fixture(scope="module")
def blink_track(frames, finder):
    (face,), closed = finder.find_faces(frames[30]), frames[30].copy()
    skin = closed[tuple(face.landmarks[28, 1::-1].astype(int))].tolist()
    for eye in (LEFT_EYE, RIGHT_EYE):
        cv2.circle(closed, face.landmarks[eye, :2].mean(axis=0).astype(int).tolist(), 4, skin, cv2.FILLED)
    indices = tuple(range(FRAME_COUNT))
    images = tuple(closed if index == BLINK_INDEX else frames[30] for index in indices)
    return FaceTrack(indices, tuple(index / 15 for index in indices), images, (face,) * FRAME_COUNT)


def probe_frames(frames, finder, frame_rate, **options):
    with open_media(frames, seconds_per_frame=1 / frame_rate) as source:
        detect_faces = partial(detect_faces_in_frames, finder=finder)
        return extract_probe(None, source, ClipSpec(), detect_faces, **options)


def test_blink_replaces_the_nearest_frame_of_a_track(blink_track):
    assert select_motion_frames(blink_track).tolist() == [0, 5, BLINK_INDEX, 15, 20, 25, 30, 35]


@pytest.mark.parametrize("detect_shots", [False, True])
def test_probe_tracks_the_blink_and_keeps_the_appearance_frames(blink_track, finder, detect_shots):
    probe = probe_frames(blink_track.images, finder, 15, detect_shots=detect_shots)

    assert BLINK_INDEX in probe.motion_indices
    assert probe.clip_indices.tolist() == [EVEN_INDICES]
    assert list(probe.track.indices) == sorted([*EVEN_INDICES, BLINK_INDEX])


def test_unchanging_video_keeps_evenly_spaced_frames(frames, finder):
    assert probe_frames([frames[30]] * FRAME_COUNT, finder, 15).motion_indices.tolist() == EVEN_INDICES


def test_substitution_keeps_the_first_and_last_frames():
    assert substitute_frames(np.array([0, 10, 20, 30]), [1, 2, 29]).tolist() == [0, 1, 2, 30]


@pytest.mark.parametrize("repeat_count", [6, 9])
def test_repeated_frames_of_a_slow_camera_are_not_cuts(frames, finder, repeat_count):
    repeated = [frames[index - index % repeat_count] for index in range(len(frames))]

    assert probe_frames(repeated, finder, 30, detect_shots=True).is_edited is False
