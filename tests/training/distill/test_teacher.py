import numpy as np
import onnx
import torch

from facevouch.recognition.embedder import Embedder
from facevouch.training.distill.onnx_module import is_convertible
from facevouch.training.distill.teacher import FaceTeacher, Teacher
from tests.recognition.people import write_foreign_model

CROPS = np.random.default_rng(0).integers(256, size=(3, 112, 112, 3), dtype=np.uint8)
FACES = torch.from_numpy(CROPS).permute(0, 3, 1, 2).float()


def test_teacher_embeddings_equal_those_at_inference(tmp_path):
    directory = write_foreign_model(tmp_path)

    embeddings, maps = FaceTeacher(directory, hints=True)(FACES)

    np.testing.assert_allclose(embeddings, Embedder.open(directory).embed_crops(CROPS).vectors, atol=1e-5)
    assert [features.shape[1:] for features in maps] == [(8, 7, 7), (8, 7, 7)]


def test_torch_module_equals_onnx_runtime(tmp_path):
    file = write_foreign_model(tmp_path) / "model.onnx"
    model = onnx.load(file)
    assert not is_convertible(model.graph)
    # Replace the three operators that the module lacks.
    nodes = {node.op_type: node for node in model.graph.node}
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.5), "half"))
    nodes["Flatten"].input[0] = "h"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, 8 * 49, dtype="f4"), "projection"))
    nodes["Gemm"].input[1] = "projection"
    for operator in ("Constant", "Concat", "Reshape"):
        model.graph.node.remove(nodes[operator])
    onnx.save(model, file)
    teacher = Teacher(file, hints=True)

    output, maps = teacher(FACES / 255)

    torch.testing.assert_close(teacher.module(FACES / 255), [output, *maps], atol=1e-4, rtol=0)
