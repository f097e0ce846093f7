import pytest
import torch
from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTForImageClassification

from facevouch.errors import ModelError
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture

SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "patch_size": 8,
    "image_size": 48,
}


def save_base_checkpoint(base, directory):
    """Save a small random checkpoint with `transformers`; return the model and its pixel mean and std."""
    torch.manual_seed(0)
    if base == "vit_base":
        base_model = ViTForImageClassification(ViTConfig(**SHAPE, intermediate_size=128))
        backbone, pixel_statistics = base_model.vit, [[0.5] * 3] * 2
    else:
        base_model = backbone = Dinov2Model(Dinov2Config(**SHAPE))
        pixel_statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
    with torch.no_grad():
        for parameter in base_model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    base_model.save_pretrained(directory)
    return backbone.eval(), *torch.tensor(pixel_statistics)


@pytest.mark.parametrize("base", ["vit_base", "dinov2_small"])
@pytest.mark.parametrize(("size", "depth"), [(48, 3), (32, 2)])
def test_initialised_model_matches_base_model(tmp_path, base, size, depth):
    reference_model, mean, std = save_base_checkpoint(base, tmp_path)
    architecture = G2V2formerArchitecture.from_preset(
        "tiny", base=base, size=size, depth=depth, adapter_rank=2
    )
    model = G2V2former(architecture, load_base=False).eval()
    frames = torch.randint(256, (1, 2, size, size, 3), dtype=torch.uint8)

    model.vision.load_base(tmp_path / "model.safetensors")

    resize = {"interpolate_pos_encoding": True} if base == "vit_base" else {}
    states = reference_model(
        ((frames[0] / 255 - mean) / std).permute(0, 3, 1, 2), output_hidden_states=True, **resize
    )
    expected = reference_model.layernorm(states.hidden_states[depth])
    torch.testing.assert_close(model.vision(frames).tokens[0], expected, atol=1e-4, rtol=0)


def test_load_base_rejects_mismatched_depth(tmp_path):
    save_base_checkpoint("dinov2_small", tmp_path)
    model = G2V2former(
        G2V2formerArchitecture.from_preset("tiny", base="dinov2_small", depth=4), load_base=False
    )

    with pytest.raises(ModelError, match=r"spatial\.3"):
        model.vision.load_base(tmp_path / "model.safetensors")
