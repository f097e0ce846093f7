"""Tiny training sets and models for the recognition tests."""

import struct

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from facevouch.card import RecognitionCard, write_card

MAGIC = struct.pack("<I", 0xCED7230A)
TINY = {"backbone": "compact", "depths": [1, 1, 1, 1], "widths": [4, 8, 16, 16], "embedding": 16}
TINY_IRESNET = TINY | {"backbone": "iresnet", "widths": [16] * 4}


def write_people(root, crop, people=6, photos=2):
    """Write directories of aligned crops, one for each person: `crop` under their own lighting."""
    for person in range(people):
        (root / f"person {person}").mkdir(parents=True)
        pattern = cv2.resize(np.random.default_rng(person).uniform(0.3, 1.3, (6, 6, 3)), (112, 112))
        for photo in range(photos):
            image = np.roll(crop * pattern, photo, axis=1).clip(0, 255).astype(np.uint8)
            cv2.imwrite(str(root / f"person {person}" / f"{photo}.png"), image[..., ::-1])
    return root


def write_records(directory, records):
    """Write {key: (labels, image)} as MXNet does, cutting a record wherever it holds the magic."""
    content, index = b"", ""
    for key, (labels, image) in records.items():
        index += f"{key}\t{len(content)}\n"
        if isinstance(labels, list):
            record = struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0, key, 0, *labels) + image
        else:
            record = struct.pack("<IfQQ", 0, labels, key, 0) + image
        parts = [b""]
        for word in (record[offset : offset + 4] for offset in range(0, len(record), 4)):
            parts = [*parts, b""] if word == MAGIC else [*parts[:-1], parts[-1] + word]
        flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
        for flag, part in zip(flags, parts, strict=True):
            content += MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
    (directory / "train.rec").write_bytes(content)
    (directory / "train.idx").write_text(index)
    return directory / "train.rec"


def write_foreign_model(directory):
    """Write a third-party ONNX embedder, of 16 values, with the operators that such networks are made of."""
    rng = np.random.default_rng(0)
    shapes = {"wide": (8, 3, 8, 8), "deep": (8, 1, 3, 3), "slope": (8, 1, 1), "dense": (16, 16 * 49)}
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    weights |= {name: rng.uniform(0.5, 1, 8) for name in ("bias", "scale", "mean", "variance")}
    half = numpy_helper.from_array(np.float32(0.5))
    nodes = [
        helper.make_node("Constant", [], ["half"], value=half),
        helper.make_node("Mul", ["data", "half"], ["a"]),
        helper.make_node("Conv", ["a", "wide", "bias"], ["b"], strides=[16, 16], pads=[0, 1, 2, 3]),
        helper.make_node(
            "BatchNormalization", ["b", "scale", "bias", "mean", "variance"], ["c"], epsilon=0.1
        ),
        helper.make_node("PRelu", ["c", "slope"], ["d"]),
        helper.make_node("Conv", ["d", "deep"], ["e"], group=8, pads=[1, 1, 1, 1]),
        helper.make_node("GlobalAveragePool", ["e"], ["f"]),
        helper.make_node("Sigmoid", ["f"], ["g"]),
        helper.make_node("Sub", ["e", "g"], ["centred"]),
        helper.make_node("Add", ["centred", "d"], ["h"]),
        helper.make_node("Concat", ["h", "e"], ["i"], axis=1),
        helper.make_node("Reshape", ["i", "rows"], ["j"]),
        helper.make_node("Flatten", ["j"], ["k"]),
        helper.make_node("Gemm", ["k", "dense"], ["l"], transB=1, alpha=0.5),
        helper.make_node("Identity", ["l"], ["fc1"]),
    ]
    graph = helper.make_graph(
        nodes,
        "foreign",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, ["B", 3, 112, 112])],
        [helper.make_tensor_value_info("fc1", TensorProto.FLOAT, ["B", 16])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()]
        + [numpy_helper.from_array(np.array([0, 16, -1]), "rows")],
    )
    write_card(directory, RecognitionCard(name="foreign", threshold=0.5, input={"channels": "bgr"}))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, directory / "model.onnx")
    return directory


def move_weights_out(directory):
    """Keep the weights beside the graph, as large models and PyTorch's exporter do."""
    file = directory / "model.onnx"
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights.bin", size_threshold=100)
    return directory
