"""Loading of a published ViT or DINOv2 checkpoint under the vision stream's tensor names."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

# Published name fragments and their replacements, applied in order. DINOv2 and ViT differ in some.
_RENAMES = {
    "embeddings.cls_token": "class_token",
    "embeddings.position_embeddings": "position",
    "embeddings.patch_embeddings.projection": "embed",
    "encoder.layer": "spatial",
    "attention.attention": "mixer",
    "attention.output.dense": "mixer.out",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "mlp.fc1": "expand",
    "mlp.fc2": "contract",
    "layer_scale1.lambda1": "mixer.out.gain",
    "layer_scale2.lambda1": "contract.gain",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}


def read_pretrained(path: Path) -> dict[str, np.ndarray]:
    """Read the safetensors file `path`, naming its tensors as `G2V2former.state_dict()` does.

    Tensors with no counterpart keep their names.
    """
    tensors = {}
    for name, tensor in load_file(path).items():
        for published_name, local_name in _RENAMES.items():
            name = name.replace(published_name, local_name)
        tensors["vision." + name.removeprefix("vit.")] = tensor
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = np.concatenate(parts)
    tensors["vision.class_token"] = tensors["vision.class_token"][0, 0]
    tensors["vision.position"] = tensors["vision.position"][0]
    # A convolution (D, 3, P, P) becomes a product with patches flattened as (P, P, 3).
    kernel = tensors["vision.embed.weight"]
    tensors["vision.embed.weight"] = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    return tensors
