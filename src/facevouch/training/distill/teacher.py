"""An ONNX model as the teacher of a distillation."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.functional import normalize

from facevouch.card import ONNX_FILE
from facevouch.errors import ModelError
from facevouch.recognition.crops import CROP_SIZE
from facevouch.recognition.embedder import Embedder
from facevouch.runtime.session import open_session
from facevouch.training.distill.onnx_module import OnnxModule, is_convertible


class Teacher:
    """Runs the graph in `file`: in PyTorch, in batches, if `is_convertible`, and otherwise in ONNX Runtime.

    Args:
        file: An ONNX model, of which only the first output is used.
        hints: Whether to return the feature maps around its residual blocks, of the (C, S, S) in `shapes`.
        pooled: Whether the last map before pooling, and the pooled (C, 1, 1) map, follow those.
    """

    def __init__(self, file: Path, hints: bool, pooled: bool = False) -> None:
        try:
            model = onnx.load(file)
            maps = _find_feature_maps(model, pooled) if hints else []
            del model.graph.output[1:]
            model.graph.output.extend(maps)
            self.module = OnnxModule(model.graph) if is_convertible(model.graph) else None
            if not self.module:
                self._session = open_session(model.SerializeToString(), torch.get_num_threads())
        except Exception as cause:  # the errors of ONNX and its runtime share no base class
            raise ModelError(f"Cannot load the teacher {file}: {cause}") from cause
        self.shapes = [_get_shape(value)[1:] for value in maps]

    def __call__(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Map `images` (B, 3, S, S), scaled as the graph takes them, to its output (B, D) and the maps."""
        if self.module:
            self.module.to(images.device).to(memory_format=torch.channels_last)
            output, *maps = self.module(images.contiguous(memory_format=torch.channels_last))
        else:
            output, *maps = (
                torch.from_numpy(values).to(images.device) for values in self._run_session(images)
            )
        return output.float(), maps

    def _run_session(self, images: Tensor) -> list[np.ndarray]:
        name = self._session.get_inputs()[0].name
        # One at a time, since many published graphs take no other batch size.
        results = [
            self._session.run(None, {name: image[None]}) for image in images.contiguous().cpu().numpy()
        ]
        return list(map(np.concatenate, zip(*results, strict=True)))


class FaceTeacher(Teacher):
    """The recogniser in `directory`, whose embeddings have `embedding_size` values."""

    def __init__(self, directory: Path, hints: bool, pooled: bool = False) -> None:
        embedder = Embedder.open(directory)
        grey = np.full((1, CROP_SIZE, CROP_SIZE, 3), 128, np.uint8)
        self.embedding_size, self._spec = embedder.embed_crops(grey).vectors.shape[1], embedder.card.input
        super().__init__(directory / ONNX_FILE, hints, pooled)

    def __call__(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Map RGB `images` (B, 3, 112, 112) in 0..255 to embeddings (B, D) of unit length, and the maps."""
        ordered = images if self._spec.channels == "rgb" else images.flip(1)
        embeddings, maps = super().__call__((ordered - self._spec.mean) / self._spec.std)
        return normalize(embeddings), maps


def _find_feature_maps(model: onnx.ModelProto, pooled: bool) -> list[onnx.ValueInfoProto]:
    """Return the input and the output of each residual block, in the graph's order."""
    values = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
    outputs = [node.output[0] for node in model.graph.node if node.output[0] in values]
    candidates = [name for name in outputs if len(_get_shape(values[name])) == 4]
    maps = [name for name in candidates if _get_shape(values[name])[-1] > 1]
    selected = {*maps[-1:], *candidates[-1:]} if pooled else set()
    for node in model.graph.node:
        if node.op_type == "Add" and set(node.input) <= set(maps):
            selected |= {min(node.input, key=maps.index), node.output[0]}
    return [values[name] for name in candidates if name in selected]


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]
