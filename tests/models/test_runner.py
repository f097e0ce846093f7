import pytest
import torch

from facevouch.bench.workloads import create_random_model
from facevouch.errors import SetupError
from facevouch.models.layers.projection import Projection
from facevouch.models.runner import ModuleRunner
from facevouch.runtime.dummy_inputs import create_dummy_inputs


def test_merged_bf16_projections_approximate_fp32_output():
    model, card = create_random_model("tiny", base="dinov2_small", adapter_rank=2)
    clip = [torch.from_numpy(x) for x in create_dummy_inputs(card, batch=1, frames=3).values()]
    expected = model(*clip).features

    for layer in model.modules():
        if isinstance(layer, Projection):
            layer.merge_parameters(torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        actual = model(*clip).features

    assert not any("adapter" in name or "gain" in name for name in model.state_dict())
    assert (actual - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("device", ["cuda:99", "gpu", ""])
def test_runner_rejects_unavailable_device(device):
    with pytest.raises(SetupError, match="no device"):
        ModuleRunner(create_random_model("tiny")[0], device)
