import cv2
import numpy as np
import pytest

from facevouch.faces.network import FaceNetwork
from facevouch.runtime.pretrained_assets import DETECTOR_FILE, MESH_FILE, fetch_face_model


@pytest.mark.parametrize(
    ("name", "size", "black_level", "outputs"),
    [
        (DETECTOR_FILE, 128, -1, ["regressors", "classificators"]),
        (MESH_FILE, 192, 0, ["conv2d_21", "conv2d_31"]),
    ],
)
def test_converted_face_model_matches_opencv(portrait, name, size, black_level, outputs):
    original, converted = (
        cv2.dnn.readNetFromTFLite(str(fetch_face_model(name))),
        FaceNetwork(name, black_level=black_level),
    )
    noise = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)

    for pixels in (cv2.resize(portrait, (size, size)), noise):
        original.setInput(
            cv2.dnn.blobFromImage(np.interp(pixels, [0, 255], [black_level, 1]).astype(np.float32))
        )
        for actual, expected in zip(converted(pixels), original.forward(outputs), strict=True):
            np.testing.assert_allclose(actual.ravel(), expected.ravel(), rtol=1e-4, atol=2e-3)
