import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from facevouch.card import ClipSpec
from facevouch.faces.face import Face
from facevouch.faces.track import FaceTrack
from facevouch.liveness.clips import compute_stabilised_boxes, make_clip, make_clips


def build_track(centres, size=40, shape=(200, 240)):
    """Build square faces in images whose red and green channels encode each pixel's x and y."""
    y, x = np.indices(shape)
    image = np.dstack([x, y, np.full(shape, 255)]).astype(np.uint8)
    square = np.resize(np.float32([[-1, -1, 0], [1, 1, 0.5], [0.2, -0.4, 0]]), (68, 3)) * size / 2
    faces = tuple(Face(square + np.float32([*centre, 0])) for centre in centres)
    indices = tuple(range(len(faces)))
    return FaceTrack(indices, indices, (image,) * len(faces), faces)


@given(
    st.lists(st.tuples(st.integers(25, 215), st.integers(25, 175)), min_size=1, max_size=4),
    st.floats(1.3, 8),
)
def test_landmarks_match_crop_pixels_without_padding(centres, margin):
    track = build_track(centres)

    clip = make_clip(track, margin, 128)

    assert (clip.frames[..., 2] == 255).all()
    assert np.abs(clip.landmarks[..., :2]).max() <= 1
    for frame, points, face in zip(clip.frames, clip.landmarks, track.faces, strict=True):
        x, y = ((points[2, :2] + 1) * 64).astype(int)
        assert np.abs(frame[y, x, :2] - face.landmarks[2, :2]).max() <= 2


def test_crop_ignores_small_shifts_and_follows_large_ones():
    boxes = compute_stabilised_boxes(
        build_track([(100, 100), (104, 97), (97, 102), (100, 100), (170, 100)]), 2
    )

    assert (boxes[:4] == boxes[0]).all()
    assert boxes[4, 0] > boxes[0, 0] + 50


def test_clip_omits_frames_without_face():
    track = build_track([(100, 100)] * 6).select_positions([0, 1, 3])

    clips = make_clips(track, np.array([[0, 1], [2, 3], [4, 5]]), ClipSpec(size=16))

    assert [len(clip.frames) for clip in clips] == [2, 1]
