import torch

from facevouch.bench.literal import scatter_add
from facevouch.models.g2v2former import G2V2formerArchitecture
from facevouch.models.g2v2former.graph import GraphStream
from facevouch.models.g2v2former.guidance import scatter_to_patches

P0, P1, P3, OUTSIDE = (-0.5, -0.5, 0.0), (0.5, -0.5, 0.0), (0.5, 0.5, 0.0), (1.5, -0.5, 0.0)


def compute_guidance_biases(landmarks):
    """Return the graph's logits, then the vision bias in the factored and the literal form."""
    factors = torch.randn(1, len(landmarks), 3, 2, 1, 4, generator=torch.Generator().manual_seed(0))
    (guide,) = scatter_to_patches([factors], torch.tensor([landmarks]), grid=2)
    logits, factored = (
        x[..., 0, 0, :].flatten(0, 2) @ x[..., 1, 0, :].flatten(0, 2).T for x in (factors, guide)
    )
    return logits, factored, scatter_add(logits[None, None], torch.tensor([landmarks]), grid=2)[0, 0]


def test_guidance_bias_matches_figure_4():
    logits, factored, literal = compute_guidance_biases([[P0, P1], [P1, P3]])

    # Each frame has a class token and four patches, and a hyper-node and two nodes.
    token_indices = torch.tensor([0, 1 + 0, 1 + 1, 5, 6 + 1, 6 + 3])
    expected = torch.zeros(10, 10)
    expected[token_indices[:, None], token_indices] = logits
    torch.testing.assert_close(factored, expected)
    torch.testing.assert_close(literal, expected)


def test_scatter_sums_nodes_per_patch_and_ignores_nodes_outside_crop():
    logits, factored, literal = compute_guidance_biases([[P3, P3], [P0, OUTSIDE]])

    torch.testing.assert_close(factored, literal)
    torch.testing.assert_close(factored[4, 6], logits[1, 4] + logits[2, 4])
    assert factored.any(dim=1).nonzero().flatten().tolist() == [0, 4, 5, 6]


def test_guide_reuses_graph_attention_projections():
    graph, calls = GraphStream(G2V2formerArchitecture.from_preset("tiny")), []
    graph.temporal["0"].mixer.qkv.register_forward_hook(lambda *_: calls.append(1))

    graph(torch.rand(1, 2, 68, 3))

    assert len(calls) == 1
