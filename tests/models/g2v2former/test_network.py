import pytest
import torch
from pydantic import ValidationError

from facevouch.bench.literal import LiteralG2V2former
from facevouch.bench.workloads import create_random_model
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.models.layers.block import checkpoint_activations
from facevouch.runtime.dummy_inputs import create_dummy_inputs

NARROW = {
    "depth": 4,
    "base": "dinov2_small",
    "frozen": True,
    "adapter_rank": 2,
    "adapted_from": 1,
    "temporal_layers": (1, 2),
    "temporal_heads": 2,
    "temporal_mlp_ratio": 1,
    "taps": (0, 3),
}
VARIANTS = {
    "full": {},
    "narrow": NARROW,
    "last layer spatial only": {"temporal_layers": (0,)},
    "no guidance": {"guidance": False},
    "no landmarks": {"guidance": False, "landmarks": False},
    "joint": {"guidance": False, "temporal": "joint"},
    "pipeline": {"guidance": False, "temporal": "pipeline"},
}


def create_model_and_clip(frames=3, **overrides):
    """Perturb the weights until attention is far from uniform, so that a wrong bias changes the output."""
    model, card = create_random_model("tiny", **overrides)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model, [torch.from_numpy(x) for x in create_dummy_inputs(card, batch=2, frames=frames).values()]


def compute_gradients(model, prediction):
    loss = prediction.logits.square().sum() + prediction.photometric.sin().sum()
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    return dict(zip(trainable, torch.autograd.grad(loss, list(trainable.values())), strict=True))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("training", [False, True])
def test_values_and_gradients_equal_the_literal_equations(variant, training):
    model, clip = create_model_and_clip(**VARIANTS[variant])

    actual, expected = model.train(training)(*clip), LiteralG2V2former(model)(*clip)

    torch.testing.assert_close(actual[:3], expected[:3], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        compute_gradients(model, actual), compute_gradients(model, expected), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("frames", [1, 2, 4, 5, 6, 7, 8, 11])
def test_every_frame_count_matches_literal_equations(frames):
    model, clip = create_model_and_clip(frames)

    torch.testing.assert_close(model(*clip).logits, LiteralG2V2former(model)(*clip).logits, atol=1e-4, rtol=0)


def test_guidance_changes_the_vision_stream():
    (guided, clip), (unguided, _) = create_model_and_clip(), create_model_and_clip(guidance=False)

    assert (guided(*clip).photometric - unguided(*clip).photometric).abs().max() > 0.1


@pytest.mark.parametrize("variant", VARIANTS)
def test_recorded_attention_preserves_logits_and_receives_gradients(variant):
    model, clip = create_model_and_clip(**VARIANTS[variant])
    model.requires_grad_(False)

    recorded = model(*clip, record_attention=True)

    torch.testing.assert_close(recorded.logits, model(*clip).logits, atol=1e-4, rtol=0)
    assert recorded.attention.vision_spatial[0].shape == (2 * 3, 4, 17, 17)
    assert recorded.attention.vision_temporal[0].shape[2:] == (3 * 17, 3 * 17)
    maps = [weights for kind in recorded.attention for weights in kind]
    assert all(gradient.any() for gradient in torch.autograd.grad(recorded.logits.sum(), maps))


@pytest.mark.parametrize("temporal_type", ["conv3d", "conv2plus1d"])
def test_temporal_convolution_affects_only_adjacent_frames(temporal_type):
    model, (frames, landmarks) = create_model_and_clip(
        temporal=temporal_type, guidance=False, landmarks=False, depth=1
    )
    changed = frames.clone()
    changed[:, 0] = 0

    logit_change = (model(changed, landmarks).logits - model(frames, landmarks).logits).abs().amax(dim=(0, 2))

    assert (logit_change > 1e-5).tolist() == [True, True, False]


def test_initialised_temporal_blocks_are_identity():
    _, (frames, landmarks) = create_model_and_clip()
    model = G2V2former(G2V2formerArchitecture.from_preset("tiny", adapter_rank=2))

    clip_prediction, frame_prediction = model(frames, landmarks), model(frames[:, 1:2], -landmarks[:, 1:2])

    torch.testing.assert_close(clip_prediction.features[:, 1:2, :32], frame_prediction.features[..., :32])


def test_activation_checkpointing_preserves_gradients_with_dropout():
    model, clip = create_model_and_clip(dropout=0.2, drop_path=0.5)
    torch.manual_seed(1)
    expected = compute_gradients(model, model.train()(*clip))

    checkpoint_activations(model)
    torch.manual_seed(1)

    torch.testing.assert_close(compute_gradients(model, model(*clip)), expected)


@pytest.mark.parametrize("regulariser", ["dropout", "drop_path"])
def test_regularisation_applies_only_in_training(regulariser):
    (regularised, clip), (unregularised, _) = (
        create_model_and_clip(**{regulariser: 0.5}),
        create_model_and_clip(),
    )

    assert torch.equal(regularised(*clip).logits, unregularised(*clip).logits)
    assert not torch.allclose(regularised.train()(*clip).logits, unregularised(*clip).logits, atol=1e-3)


def test_count_layers_above_starts_at_head():
    model, _ = create_model_and_clip()
    expected = {
        "head.weight": 0,
        "vision.norm.bias": 0,
        "vision.temporal.1.norm1.bias": 1,
        "graph.spatial.0.expand.weight": 2,
        "vision.relative_bias.0": 2,
        "vision.position": 3,
    }

    assert expected.keys() <= model.state_dict().keys()
    assert {name: model.count_layers_above(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"preset": "huge"}, "no preset"),
        ({"size": 33}, "multiple of patch"),
        ({"taps": (2,)}, "0..1"),
        ({"frozen": True}, "needs a base"),
        ({"temporal": "joint"}, "guidance needs"),
        ({"temporal_heads": 3}, "multiple of graph_heads"),
    ],
)
def test_architecture_rejects_inconsistent_settings(overrides, message):
    with pytest.raises(ValidationError, match=message):
        G2V2formerArchitecture.from_preset("tiny", **overrides)
