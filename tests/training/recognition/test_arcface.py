import math

import torch

from facevouch.training.recognition.arcface import ArcFace


def test_values_and_gradients_are_those_of_the_papers_formula():
    torch.manual_seed(0)
    head, embeddings, labels = ArcFace(8, 5, 64, 0.5), torch.randn(4, 8, requires_grad=True), [0, 3, 3, 4]
    expected = 0
    for embedding, label in zip(embeddings, labels, strict=True):
        angles = [torch.cosine_similarity(embedding, centre, dim=0).acos() for centre in head.centres]
        terms = [(64 * (angle + 0.5 * (j == label)).double().cos()).exp() for j, angle in enumerate(angles)]
        expected -= (terms[label] / sum(terms)).log().float() / 4

    loss = head(embeddings, torch.tensor(labels))

    torch.testing.assert_close(loss, expected)
    gradients = (torch.autograd.grad(value, embeddings)[0] for value in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_loss_rises_with_the_angle_all_the_way_round():
    head = ArcFace(3, 2, 4, 0.5)
    head.centres.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    angles = torch.linspace(0, math.pi, 40)
    embeddings = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1).requires_grad_()

    losses = torch.stack([head(embedding[None], torch.tensor([0])) for embedding in embeddings])

    assert (losses.diff() > 0).all()
    assert torch.autograd.grad(losses.sum(), embeddings)[0].isfinite().all()
