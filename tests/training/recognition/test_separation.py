import pytest
import torch
from torch.nn.functional import normalize

from facevouch.training.recognition.separation import ContrastiveLoss, compute_source_relation_loss

AXES = torch.eye(16)
POPULATION = normalize(0.7 * AXES[0] + AXES[1:9])  # eight people, with a cosine of 0.33 between each two


def test_contrastive_loss_prefers_an_error_away_from_the_queued_population():
    losses = []
    for error in (AXES[0], AXES[15]):
        loss = ContrastiveLoss(16)
        loss(POPULATION[1:], POPULATION[1:])
        embedding = normalize(POPULATION[:1] + error - (POPULATION[0] @ error) * POPULATION[:1])
        losses.append(loss(embedding, POPULATION[:1]))

    assert losses[0] > losses[1]


def test_contrastive_loss_ignores_queued_targets_of_the_same_person():
    loss = ContrastiveLoss(16)

    first, second = (loss(POPULATION[:1], POPULATION[:1]).item() for _ in range(2))

    assert second == pytest.approx(first, rel=1e-2)


def test_source_relation_loss_counts_only_pairs_within_a_source():
    embeddings = normalize(POPULATION + 0.5 * AXES[0])
    excess = (embeddings[0] @ embeddings[1] - POPULATION[0] @ POPULATION[1]).item()

    assert compute_source_relation_loss(embeddings, POPULATION, torch.arange(8)) == 0
    for sources in (torch.zeros(8), torch.arange(8) // 2):
        assert compute_source_relation_loss(embeddings, POPULATION, sources).item() == pytest.approx(
            excess**2
        )
