import pytest
import torch
from torch import nn

from facevouch.training.distill.feature_distillation import distil_features


@pytest.mark.parametrize(("blockwise", "second_error"), [(True, 0), (False, 1)])
def test_only_a_blockwise_student_is_spared_the_errors_of_earlier_blocks(blockwise, second_error):
    torch.manual_seed(0)
    hint = torch.randn(2, 3, 7, 7)
    faces = hint + torch.tensor([1.0, 100])[:, None, None, None]  # the second is masked, and does not count
    trunk = nn.Sequential(nn.Identity(), nn.Identity())

    features, loss = distil_features(trunk, faces, [hint, hint], torch.tensor([1, 0]), blockwise)

    assert features is (hint if blockwise else faces)
    torch.testing.assert_close(loss, (1 + second_error) / 4 / hint[0].var())
