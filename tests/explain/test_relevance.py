from functools import reduce

import numpy as np
import pytest
import torch

from facevouch.explain.relevance import compute_relevance
from facevouch.liveness.clips import Clip
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture


def make_tiny_model(**settings):
    torch.manual_seed(0)
    model = G2V2former(G2V2formerArchitecture.from_preset("tiny", **settings)).eval().requires_grad_(False)
    for parameter in model.parameters():  # large enough that the order of Eq. 22's product shows
        parameter += 0.2 * torch.randn_like(parameter)
    return model


def make_clip(frame_count):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(frame_count, 32, 32, 3), dtype=np.uint8)
    return Clip(pixels, rng.uniform(-1, 1, (frame_count, 68, 3)).astype(np.float32))


def compute_reference_rollout(maps):
    """Eq. 21-22 with whole matrices, the last block leftmost so that a row belongs to an output token."""
    blocks = [torch.eye(a.shape[-1]) + (a.grad * a).relu().mean(dim=1).double() for a in maps]
    return reduce(torch.matmul, reversed(blocks)).detach().numpy()


@pytest.mark.parametrize("live", [True, False])
def test_relevance_equals_a_literal_implementation_of_the_equations(live):
    model, clip = make_tiny_model(), make_clip(3)
    prediction = model(torch.tensor(clip.frames[None]), torch.tensor(clip.landmarks[None]), True)
    maps = prediction.attention
    for weights in (weights for kind in maps for weights in kind):
        weights.retain_grad()
    (prediction.logits[..., int(live)] - prediction.logits[..., int(not live)]).sum().backward()

    result = compute_relevance(model, clip, live=live)

    for stream, spatial, temporal, token_count in (
        (result.vision, maps.vision_spatial, maps.vision_temporal, 17),
        (result.graph, maps.graph_spatial, maps.graph_temporal, 69),
    ):
        expected_spatial = compute_reference_rollout(spatial)[:, 0, 1:]
        expected_temporal = compute_reference_rollout(temporal).reshape(3, token_count, 3, token_count)[
            :, 0, :, 1:
        ]
        expected_temporal[range(3), range(3)] = 0
        assert min(expected_spatial.max(), expected_temporal.max()) > 1e-4
        np.testing.assert_allclose(stream.spatial, expected_spatial, rtol=1e-3, atol=1e-9)
        np.testing.assert_allclose(stream.temporal, expected_temporal, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "frame_count", "temporal", "graph"),
    [
        ({}, 1, False, True),
        ({"guidance": False, "landmarks": False}, 2, True, False),
        ({"guidance": False, "temporal": "pipeline"}, 2, True, True),
        ({"guidance": False, "temporal": "conv3d"}, 2, False, True),
        ({"temporal_layers": (0,)}, 2, True, True),
        ({"temporal_layers": ()}, 2, False, False),
    ],
)
def test_each_architecture_variant_returns_maps_for_its_attention_types(
    settings, frame_count, temporal, graph
):
    result = compute_relevance(make_tiny_model(**settings), make_clip(frame_count), live=True)

    assert result.vision.total.shape == (frame_count, 16)
    assert (result.vision.temporal is not None, result.graph is not None) == (temporal, graph)
