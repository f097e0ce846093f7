import copy

import pytest
import torch

from facevouch.training.engine.muon import Muon, orthogonalise_matrices


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_orthogonalisation_keeps_singular_vectors_and_normalises_singular_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape) * torch.tensor([1e-4, 50])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)

    values = left.mT @ orthogonalise_matrices(matrices) @ right.mT

    torch.testing.assert_close(values, torch.eye(16).expand(2, -1, -1), atol=1e-3, rtol=0.35)


def test_muon_trains_every_parameter_and_resumes_exactly():
    torch.manual_seed(0)
    model = torch.nn.Conv2d(16, 16, 3).to(memory_format=torch.channels_last)
    inputs, optimizer = torch.randn(8, 16, 5, 5), Muon(model.parameters(), lr=0.02)

    def run_steps(model, optimizer):
        for _ in range(15):
            optimizer.zero_grad()
            loss = (model(inputs) - 1).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    run_steps(model, optimizer)
    model_copy = copy.deepcopy(model)
    resumed = Muon(model_copy.parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))

    assert run_steps(model, optimizer) == run_steps(model_copy, resumed) < 0.1
    assert model.bias.min() > 0.2
