"""Landmarks of a masked face, from a small head on Face Mesh's early layers.

Face Mesh itself underestimates the rotation of a masked face, and with glasses often misplaces it. The head
was trained to predict, from a masked face, the landmarks that Face Mesh finds on the same face unmasked.
"""

from functools import cache
from pathlib import Path

import numpy as np

from facevouch.faces.face import Face, Image, warp_points
from facevouch.faces.roi import RegionOfInterest
from facevouch.runtime.graph_cache import get_or_build_graph
from facevouch.runtime.pretrained_assets import FACE_MODEL_HASHES, MESH_FILE, fetch_face_model
from facevouch.runtime.session import open_session

HEAD_PATH = Path(__file__).parents[1] / "weights" / "masked_landmarks" / "model.onnx"
INPUT_SIDE = 192
_MARGIN = 1.8  # the crop's side, in face sizes
_MAX_SHIFT, _MAX_PASS_COUNT = 0.06, 3  # after a larger shift in face sizes, the crop is centred again
_FEATURE_POOL_INDEX = 3  # the pooling layer whose input is the last 12 x 12 feature map


def compute_crop_region(face: Face) -> RegionOfInterest:
    """Return the region around `face` that the head expects."""
    x, y = face.centre.tolist()
    return RegionOfInterest(x, y, _MARGIN * face.size, face.roll)


class MeshBackbone:
    """Face Mesh, up to its last 12 x 12 feature map. Thread-safe."""

    def __init__(self) -> None:
        key = (FACE_MODEL_HASHES[MESH_FILE], _FEATURE_POOL_INDEX)
        self._session = open_session(get_or_build_graph(key, _build_backbone_graph), threads=1)

    def __call__(self, crop: Image) -> np.ndarray:
        """Map `crop`, RGB uint8 (`INPUT_SIDE`, `INPUT_SIDE`, 3), to features (1, 128, 12, 12)."""
        pixels = crop.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        return self._session.run(None, {"pixels": pixels})[0]


class MaskedFaceTracker:
    """Runs the head in the file `head_path`. Thread-safe."""

    def __init__(self, head_path: Path = HEAD_PATH) -> None:
        self._backbone, self._head = MeshBackbone(), open_session(head_path, threads=1)

    def track_face(self, image: Image, previous_face: Face) -> Face | None:
        """Return the face in `image` near `previous_face`, or None if there is none."""
        face = previous_face
        for _ in range(_MAX_PASS_COUNT):
            previous_face, region = face, compute_crop_region(face)
            features = self._backbone(region.crop(image, INPUT_SIDE))
            landmarks, presence_logit = self._head.run(None, {"features": features})
            if presence_logit.item() < 0:
                return None
            face = Face(warp_points(landmarks[0], region.compute_crop_to_image_matrix(INPUT_SIDE)))
            if face.compute_shift(previous_face) <= _MAX_SHIFT * face.size:
                break
        return face


@cache
def load_masked_face_tracker() -> MaskedFaceTracker:
    """Return the tracker with the shipped head, which all captures share."""
    return MaskedFaceTracker()


def _build_backbone_graph() -> bytes:
    import onnx  # a cache hit avoids these imports

    from facevouch.runtime.tflite import convert_tflite_to_onnx

    model = onnx.load_from_string(convert_tflite_to_onnx(fetch_face_model(MESH_FILE).read_bytes()))
    pools = [node for node in model.graph.node if node.op_type == "MaxPool"]
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    return extractor.extract_model(["pixels"], [pools[_FEATURE_POOL_INDEX].input[0]]).SerializeToString()
