import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch.training.liveness.photometric import compute_photometric_loss


def compute_equation_8(tokens, live, temperature, logarithm):
    frame_count, flat = tokens.shape[1], tokens.flatten(0, 1).double()
    frames, terms = range(len(flat)), []
    for i in frames:
        weight = {
            k: (torch.cosine_similarity(flat[i], flat[k], 0) / temperature).exp() for k in frames if k != i
        }
        positives = [j for j in weight if live[i // frame_count] == live[j // frame_count]]
        if not live[i // frame_count]:
            positives = [j for j in positives if i // frame_count == j // frame_count]
        probabilities = [weight[j] / sum(weight.values()) for j in positives]
        if not logarithm:
            terms.append(-sum(probabilities))
        elif probabilities:
            terms.append(-sum(probability.log() for probability in probabilities) / len(probabilities))
    return 0 * tokens.sum() + sum(terms) / max(len(terms), 1)


@pytest.mark.parametrize("logarithm", [True, False])
@settings(derandomize=True, deadline=None, max_examples=15)
@given(live=st.lists(st.booleans(), min_size=1, max_size=4), frames=st.integers(1, 3))
def test_loss_and_gradient_match_equation_8(logarithm, live, frames):
    tokens = torch.randn(len(live), frames, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)

    loss = compute_photometric_loss(tokens, torch.tensor(live), temperature=0.1, logarithm=logarithm)

    expected = compute_equation_8(tokens, live, 0.1, logarithm)
    torch.testing.assert_close(loss, expected, check_dtype=False, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(torch.autograd.grad(loss, tokens), torch.autograd.grad(expected, tokens))
