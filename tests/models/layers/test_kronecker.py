from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch.models.layers.kronecker import KroneckerAttention, build_kronecker_mask


@pytest.mark.parametrize(("frames", "tokens"), [(1, 4), (2, 3), (8, 5)])
def test_mask_excludes_other_tokens_of_same_frame(frames, tokens):
    cells = list(product(range(frames), range(tokens)))

    assert build_kronecker_mask(frames, tokens).tolist() == [
        [t != u or i == j for u, j in cells] for t, i in cells
    ]


@settings(deadline=None, max_examples=30)
@given(frames=st.integers(1, 12), tokens=st.integers(1, 6), std=st.sampled_from([0.1, 1, 6]))
def test_mask_free_attention_matches_masked_attention_for_large_logits(frames, tokens, std):
    torch.manual_seed(0)
    query, key, value = std * torch.randn(3, 2, frames, tokens, 4, 8)
    guide = std * torch.randn(2, frames, tokens, 2, 2, 3)
    attention = KroneckerAttention(32, heads=4, head_width=8)

    fused, masked = (attention.mix_tokens(query, key, value, guide, maps) for maps in (None, []))

    torch.testing.assert_close(fused, masked, atol=1e-3, rtol=1e-4)
