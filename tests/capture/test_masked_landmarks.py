"""The shipped head, on a person who is not in its training data."""

import numpy as np
import pytest

from facevouch.capture.masked_landmarks import HEAD_PATH, load_masked_face_tracker
from facevouch.data.scenes.occluders import add_glasses, add_medical_mask
from facevouch.data.scenes.scene import Scene
from facevouch.reasons import Reason
from tests.capture.support import load_talking_frames


@pytest.fixture(scope="module")
def scene(finder):
    frame = load_talking_frames()[54]
    return Scene(frame, finder.find_faces(frame)[0])


def test_head_locates_a_face_in_a_mask_and_glasses_better_than_face_mesh(scene, finder):
    rng = np.random.default_rng(0)
    images = [add_glasses(add_medical_mask(scene, rng), rng).image for _ in range(8)]
    shifted_face = scene.face.warp(np.array([[1, 0, 0.1 * scene.face.size], [0, 1, 0]]))

    def compute_mean_error(tracker):
        faces = [tracker.track_face(image, shifted_face) or shifted_face for image in images]
        return np.mean([np.abs(face.landmarks - scene.face.landmarks) for face in faces]) / scene.face.size

    assert compute_mean_error(load_masked_face_tracker()) < min(0.04, compute_mean_error(finder))


@pytest.mark.parametrize("is_textured", [False, True])
def test_capture_loses_a_masked_face_that_has_left(verifier, scene, is_textured):
    masked_frame = add_medical_mask(scene, np.random.default_rng(0)).image
    background = np.tile(scene.image[:, :88], (1, 4, 1)) if is_textured else np.full_like(scene.image, 140)
    capture = verifier.capture(start_over=False)
    steps = [capture.push(masked_frame, index / 4) for index in range(7)]
    assert (steps[-1].prompt is not None, capture._tracker.is_masked) == (True, True)
    steps = (capture.push(background, index / 4) for index in range(7, 40))
    assert next(step.verdict for step in steps if step.verdict).reasons == (Reason.FACE_LOST,)


def test_head_is_under_one_megabyte():
    assert HEAD_PATH.stat().st_size < 1_000_000
