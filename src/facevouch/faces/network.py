"""Inference for one of Google's face models, with ONNX Runtime."""

import numpy as np
from numpy.typing import NDArray

from facevouch.faces.face import Image
from facevouch.runtime.graph_cache import get_or_build_graph
from facevouch.runtime.pretrained_assets import FACE_MODEL_HASHES, fetch_face_model
from facevouch.runtime.session import open_session


class FaceNetwork:
    """The model in the file `name`, whose input range is [`black_level`, 1]. Thread-safe."""

    def __init__(self, name: str, *, black_level: float) -> None:
        path = fetch_face_model(name)

        def build_graph() -> bytes:
            from facevouch.runtime.tflite import convert_tflite_to_onnx  # a cache hit avoids its imports

            return convert_tflite_to_onnx(path.read_bytes())

        self._session = open_session(get_or_build_graph((FACE_MODEL_HASHES[name],), build_graph), threads=1)
        self._input_name = self._session.get_inputs()[0].name
        self._black_level = black_level

    def __call__(self, pixels: Image) -> list[NDArray[np.float32]]:
        """Map `pixels`, RGB uint8 (H, W, 3), to the model's outputs without their batch axis."""
        planes = pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")
        planes *= (1 - self._black_level) / 255
        planes += self._black_level
        return [output[0] for output in self._session.run(None, {self._input_name: planes})]
